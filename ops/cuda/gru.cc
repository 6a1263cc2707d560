#include "ops/cuda/gru.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "ops/cuda/kernels.h"

namespace congru::cuda {
namespace {

constexpr int kCellParts = 4;

template <class T>
T* part_of(const GruCell<T>& cell, int part) {
  return std::array{cell.input, cell.recurrent, cell.input_bias, cell.recurrent_bias}.at(part);
}

void* unless_absent(ConstMatrix state, Dense& room) { return state.empty() ? nullptr : room.data(); }

// Ragged lanes differ from step to step, and their lengths would be frozen into a graph.
bool recurs(const GruForward& pass) { return pass.training && pass.lanes > 0 && pass.lengths.empty(); }

Index elements_in(const TensorDescriptor& tensor) {
  constexpr int kRank = 3;
  std::array<int, kRank> extents{};
  std::array<int, kRank> strides{};
  cudnnDataType_t type{};
  int rank = 0;
  check(cudnnGetTensorNdDescriptor(tensor.get(), kRank, &type, &rank, extents.data(), strides.data()),
        "cudnnGetTensorNdDescriptor");
  return std::accumulate(extents.begin(), extents.begin() + std::min(rank, kRank), Index{1},
                         std::multiplies{});
}

Matrix room_of(Dense& room, std::size_t bytes) {
  return room.room_for(1, divide_up(static_cast<Index>(bytes), kFloatBytes));
}

}  // namespace

CudaGru::CudaGru(const GruSetup& setup)
    : device_(setup.device),
      queue_(setup.queue),
      products_(setup.products),
      cudnn_(setup.cudnn),
      shape_(setup.shape),
      precision_(setup.precision) {
  queue_.stream().make_current();
  auto no_dropout = created<DropoutDescriptor>(cudnnCreateDropoutDescriptor, "cudnnCreateDropoutDescriptor");
  check(cudnnSetDropoutDescriptor(no_dropout.get(), cudnn_, 0, nullptr, 0, 0), "cudnnSetDropoutDescriptor");
  RnnDescriptor rnn = describe_gru(shape_, precision_, no_dropout.get());
  network_ = std::make_shared<Network>(Network{std::move(no_dropout), std::move(rnn)});
  check(cudnnGetRNNWeightSpaceSize(cudnn_, network_->rnn.get(), &weight_bytes_),
        "cudnnGetRNNWeightSpaceSize");
  room_of(weights_, weight_bytes_);
  map_weight_space();
}

void CudaGru::map_weight_space() {
  const auto matrix = created<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor");
  const auto bias = created<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor");
  for (Index cell = 0; cell < shape_.cells(); ++cell) {
    const std::array<Index, kCellParts> widths{shape_.input_of(cell / shape_.directions()), shape_.hidden, 1,
                                               1};
    for (int part = 0; part < kCellParts; ++part) {
      const bool is_bias = part >= 2;
      const Index count = shape_.hidden * widths.at(part);
      for (Index gate = 0; gate < kGates; ++gate) {
        // cuDNN numbers the input's gates 0 to 2 and the state's 3 to 5, both in PyTorch's order.
        void* matrix_at = nullptr;
        void* bias_at = nullptr;
        check(cudnnGetRNNWeightParams(cudnn_, network_->rnn.get(), static_cast<int>(cell), weight_bytes_,
                                      weights_.data(), static_cast<int>(part % 2 * kGates + gate),
                                      matrix.get(), &matrix_at, bias.get(), &bias_at),
              "cudnnGetRNNWeightParams");
        const auto* at = static_cast<const std::byte*>(is_bias ? bias_at : matrix_at);
        expect(at != nullptr && elements_in(is_bias ? bias : matrix) == count,
               "cuDNN's gates in PyTorch's sizes");
        const Index offset = (at - reinterpret_cast<const std::byte*>(weights_.data())) / value_bytes_;
        if (gate > 0 && runs_.back().in_space + runs_.back().in_parameter.count == offset) {
          runs_.back().in_parameter.count += count;
        } else {
          runs_.push_back({cell, part, {gate * count, count}, offset});
        }
      }
    }
  }
}

void CudaGru::describe(const GruForward& pass) {
  expect(pass.input.contiguous() && pass.output.contiguous(), "contiguous sequences");
  lengths_.assign(pass.lanes, static_cast<int>(pass.steps()));
  std::ranges::transform(pass.lengths, lengths_.begin(),
                         [](Index length) { return static_cast<int>(length); });
  std::shared_ptr<Batch>& known = recurs(pass) ? full_batches_[{pass.input.rows, pass.lanes}] : other_batch_;
  batch_ = known;
  if (known && known->sequences.steps == pass.steps() && known->sequences.lengths == lengths_ &&
      known->training == pass.training)
    return;
  Batch made{network_, describe_sequences(shape_, precision_, pass.steps(), lengths_), pass.training};
  // A smaller batch can need more, so this is asked for every shape.
  check(cudnnGetRNNTempSpaceSizes(cudnn_, network_->rnn.get(),
                                  pass.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                                  made.sequences.input.get(), &made.work_bytes, &made.reserve_bytes),
        "cudnnGetRNNTempSpaceSizes");
  batch_ = known = std::make_shared<Batch>(std::move(made));
}

void CudaGru::make_room(const GruForward& pass) {
  room_of(work_, batch_->work_bytes);
  room_of(reserve_, batch_->reserve_bytes);
  for (Dense* state : {&initial_, &final_, &initial_gradient_, &final_gradient_})
    room_of(*state, shape_.cells() * pass.lanes * shape_.hidden * value_bytes_);
  if (pass.training) room_of(weight_gradients_, weight_bytes_);
  if (!narrow_) return;
  room_of(input_, pass.input.size() * value_bytes_);
  room_of(output_, pass.output.size() * value_bytes_);
  if (!pass.training) return;
  room_of(input_gradient_, pass.input.size() * value_bytes_);
  room_of(output_gradient_, pass.output.size() * value_bytes_);
}

Values CudaGru::in_room(const Dense& room, Index offset, ConstMatrix shape) const {
  return {reinterpret_cast<const std::byte*>(room.data()) + offset * value_bytes_, shape.rows, shape.cols,
          narrow_};
}

void CudaGru::pack(ConstMatrix state, Dense& room) {
  for (Index cell = 0; !state.empty() && cell < shape_.cells(); ++cell) {
    const ConstMatrix own = state.col_range({cell * shape_.hidden, shape_.hidden});
    queue_.copy({own, in_room(room, cell * own.size(), own)});
  }
}

void CudaGru::unpack(const Dense& room, Matrix state) {
  for (Index cell = 0; !state.empty() && cell < shape_.cells(); ++cell) {
    const Matrix own = state.col_range({cell * shape_.hidden, shape_.hidden});
    queue_.copy({in_room(room, cell * own.size(), own), own});
  }
}

CudaGru::Addresses CudaGru::addresses_for(const GruForward& pass) {
  return {.input = source(pass.input, input_),
          .output = target(pass.output, output_),
          .initial = unless_absent(pass.initial_state, initial_),
          .final = unless_absent(pass.final_state, final_),
          .weights = weights_.data(),
          .work = work_.data(),
          .reserve = batch_->reserve_bytes == 0 ? nullptr : reserve_.data()};
}

void CudaGru::call_forward(const Addresses& at, bool fits_a_graph) {
  const auto run = [at, batch = batch_, cudnn = cudnn_,
                    weight_bytes = weight_bytes_](cudaStream_t /*stream*/) {
    const Sequences& sequences = batch->sequences;
    check(
        cudnnRNNForward(cudnn, batch->network->rnn.get(),
                        batch->training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE, nullptr,
                        sequences.input.get(), at.input, sequences.output.get(), at.output,
                        sequences.state.get(), at.initial, at.final, nullptr, nullptr, nullptr, weight_bytes,
                        at.weights, batch->work_bytes, at.work, batch->reserve_bytes, at.reserve),
        "cudnnRNNForward");
  };
  queue_.add({.launch = run, .fits_a_graph = fits_a_graph}, batch_.get(), at);
}

void CudaGru::call_backward(const Addresses& at, bool fits_a_graph) {
  // cuDNN can only add to the weights' gradients.
  device_.zero(weight_gradients_.view());
  const auto run = [at, batch = batch_, cudnn = cudnn_,
                    weight_bytes = weight_bytes_](cudaStream_t /*stream*/) {
    const Sequences& sequences = batch->sequences;
    cudnnRNNDescriptor_t rnn = batch->network->rnn.get();
    check(cudnnRNNBackwardData_v8(cudnn, rnn, nullptr, sequences.output.get(), at.output, at.output_gradient,
                                  sequences.input.get(), at.input_gradient, sequences.state.get(), at.initial,
                                  at.final_gradient, at.initial_gradient, nullptr, nullptr, nullptr, nullptr,
                                  weight_bytes, at.weights, batch->work_bytes, at.work, batch->reserve_bytes,
                                  at.reserve),
          "cudnnRNNBackwardData_v8");
    check(cudnnRNNBackwardWeights_v8(cudnn, rnn, CUDNN_WGRAD_MODE_ADD, nullptr, sequences.input.get(),
                                     at.input, sequences.state.get(), at.initial, sequences.output.get(),
                                     at.output, weight_bytes, at.weight_gradients, batch->work_bytes, at.work,
                                     batch->reserve_bytes, at.reserve),
          "cudnnRNNBackwardWeights_v8");
  };
  queue_.add({.launch = run, .fits_a_graph = fits_a_graph}, batch_.get(), at);
}

// cuDNN may allocate when it first meets a shape, which a capture forbids. So in graphs, each pass first runs
// that shape once by itself, for nothing.
void CudaGru::forward(const GruForward& pass) {
  if (pass.lanes == 0) return;
  queue_.stream().make_current();
  describe(pass);
  make_room(pass);
  const std::optional<Index> version = products_.version_of(pass.weights.front().input);
  if (std::exchange(weights_version_, version) != version || !version) {
    for (const auto& [cell, part, floats, in_space] : runs_) {
      const ConstMatrix weights{part_of(pass.weights[cell], part) + floats.first, 1, floats.count};
      queue_.copy({weights, in_room(weights_, in_space, weights)});
    }
  }
  if (narrow_) queue_.copy({pass.input, in_room(input_, 0, pass.input)});
  pack(pass.initial_state, initial_);
  const Addresses at = addresses_for(pass);
  if (recurs(pass) && queue_.makes_graphs() && !batch_->has_run) call_forward(at, false);
  call_forward(at, recurs(pass));
  if (narrow_) queue_.copy({in_room(output_, 0, pass.output), pass.output});
  // cuDNN does not say what it leaves at steps that no lane reaches.
  zero_padding(queue_, pass.output, pass.lengths);
  unpack(final_, pass.final_state);
}

void CudaGru::backward(const GruForward& pass, const GruBackward& gradients) {
  if (pass.lanes == 0) {
    device_.zero(room_of(weight_gradients_, weight_bytes_));
  } else {
    expect(gradients.output_gradient.contiguous() && gradients.input_gradient.contiguous(),
           "contiguous sequences");
    if (narrow_)
      queue_.copy({gradients.output_gradient, in_room(output_gradient_, 0, gradients.output_gradient)});
    pack(gradients.final_gradient, final_gradient_);
    Addresses at = addresses_for(pass);
    at.output_gradient = source(gradients.output_gradient, output_gradient_);
    at.final_gradient = unless_absent(gradients.final_gradient, final_gradient_);
    at.input_gradient = target(gradients.input_gradient, input_gradient_);
    at.initial_gradient = unless_absent(gradients.initial_gradient, initial_gradient_);
    at.weight_gradients = weight_gradients_.data();
    if (recurs(pass) && queue_.makes_graphs() && !std::exchange(batch_->has_run, true)) {
      call_backward(at, false);
      // That has used up the reserve space.
      call_forward(addresses_for(pass), true);
    }
    call_backward(at, recurs(pass));
    if (narrow_)
      queue_.copy({in_room(input_gradient_, 0, gradients.input_gradient), gradients.input_gradient});
    // cuDNN does not say what it leaves there.
    zero_padding(queue_, gradients.input_gradient, pass.lengths);
    unpack(initial_gradient_, gradients.initial_gradient);
  }
  for (const auto& [cell, part, floats, in_space] : runs_) {
    const Matrix out{part_of(gradients.weight_gradients[cell], part) + floats.first, 1, floats.count};
    queue_.copy({in_room(weight_gradients_, in_space, out), out});
  }
}

}  // namespace congru::cuda
