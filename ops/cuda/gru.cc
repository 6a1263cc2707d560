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

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

template <class T>
void add_to_key(std::span<const GruCell<T>> cells, Graphs::Key& key) {
  for (const GruCell<T>& cell : cells) {
    for (int part = 0; part < kCellParts; ++part) key.push_back(number_of(part_of(cell, part)));
  }
}

void add_to_key(std::initializer_list<ConstMatrix> matrices, Graphs::Key& key) {
  for (const ConstMatrix matrix : matrices) {
    key.insert(key.end(), {number_of(matrix.data), static_cast<std::uintptr_t>(matrix.rows),
                           static_cast<std::uintptr_t>(matrix.stride)});
  }
}

void* room_for(ConstMatrix state, Dense& room) { return state.empty() ? nullptr : room.data(); }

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

// Its old contents are not needed.
Matrix room_of(Dense& room, std::size_t bytes) {
  room.resize(0, 0);
  return room.resize(1, divide_up(static_cast<Index>(bytes), kFloatBytes));
}

}  // namespace

CudaGru::CudaGru(const GruSetup& setup)
    : device_(setup.device),
      stream_(setup.stream),
      cudnn_(setup.cudnn),
      shape_(setup.shape),
      precision_(setup.precision),
      no_dropout_(created<DropoutDescriptor>(cudnnCreateDropoutDescriptor, "cudnnCreateDropoutDescriptor")),
      weights_(device_),
      weight_gradients_(device_),
      work_(device_),
      reserve_(device_),
      initial_(device_),
      final_(device_),
      initial_gradient_(device_),
      graphs_(stream_, setup.fast_paths) {
  stream_.make_current();
  check(cudnnSetDropoutDescriptor(no_dropout_.get(), cudnn_, 0, nullptr, 0, 0), "cudnnSetDropoutDescriptor");
  rnn_ = describe_gru(shape_, precision_, no_dropout_.get());
  check(cudnnGetRNNWeightSpaceSize(cudnn_, rnn_.get(), &weight_bytes_), "cudnnGetRNNWeightSpaceSize");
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
        check(cudnnGetRNNWeightParams(cudnn_, rnn_.get(), static_cast<int>(cell), weight_bytes_,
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
  Batch& batch = recurs(pass) ? full_batches_[{pass.input.rows, pass.lanes}] : other_batch_;
  batch_ = &batch;
  if (batch.sequences.steps == pass.steps() && batch.sequences.lengths == lengths_ &&
      batch.training == pass.training)
    return;
  Batch made{describe_sequences(shape_, precision_, pass.steps(), lengths_), pass.training};
  // A smaller batch can need more, so this is asked for every shape.
  check(cudnnGetRNNTempSpaceSizes(cudnn_, rnn_.get(),
                                  pass.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                                  made.sequences.input.get(), &made.work_bytes, &made.reserve_bytes),
        "cudnnGetRNNTempSpaceSizes");
  batch = std::move(made);
}

void CudaGru::make_room(const GruForward& pass) {
  room_of(work_, batch_->work_bytes);
  room_of(reserve_, batch_->reserve_bytes);
  for (Dense* state : {&initial_, &final_, &initial_gradient_})
    room_of(*state, shape_.cells() * pass.lanes * shape_.hidden * value_bytes_);
  if (pass.training) room_of(weight_gradients_, weight_bytes_);
  if (!narrow_) return;
  room_of(input_, pass.input.size() * value_bytes_);
  room_of(output_, pass.output.size() * value_bytes_);
  if (!pass.training) return;
  room_of(input_gradient_, pass.input.size() * value_bytes_);
  room_of(output_gradient_, pass.output.size() * value_bytes_);
}

void CudaGru::store(ConstMatrix from, Dense& room, Index offset) {
  if (narrow_)
    return narrow(stream_, from, reinterpret_cast<std::uint16_t*>(room.data()) + offset, from.cols);
  device_.copy(from, {room.data() + offset, from.rows, from.cols}, Write::kAssign);
}

void CudaGru::fetch(const Dense& room, Index offset, Matrix to) {
  if (narrow_) return widen(stream_, reinterpret_cast<const std::uint16_t*>(room.data()) + offset, to);
  device_.copy({room.data() + offset, to.rows, to.cols}, to, Write::kAssign);
}

const void* CudaGru::given(ConstMatrix sequence, Dense& room) {
  if (!narrow_) return sequence.data;
  store(sequence, room, 0);
  return room.data();
}

void* CudaGru::packed(ConstMatrix state, Dense& room) {
  if (state.empty()) return nullptr;
  for (Index cell = 0; cell < shape_.cells(); ++cell) {
    store(state.col_range({cell * shape_.hidden, shape_.hidden}), room, cell * state.rows * shape_.hidden);
  }
  return room.data();
}

void CudaGru::unpack(const Dense& room, Matrix state) {
  for (Index cell = 0; !state.empty() && cell < shape_.cells(); ++cell) {
    fetch(room, cell * state.rows * shape_.hidden, state.col_range({cell * shape_.hidden, shape_.hidden}));
  }
}

void CudaGru::set_key(const GruForward& pass) {
  key_.assign(1, pass.lanes);
  add_to_key({pass.input, pass.output, pass.initial_state, pass.final_state}, key_);
  add_to_key(pass.weights, key_);
  for (const Dense* own : {&work_, &reserve_, &initial_, &final_, &initial_gradient_, &input_, &output_,
                           &input_gradient_, &output_gradient_})
    key_.push_back(number_of(own->data()));
}

void CudaGru::forward(const GruForward& pass) {
  if (pass.lanes == 0) return;
  stream_.make_current();
  describe(pass);
  make_room(pass);
  if (!recurs(pass)) return run_forward(pass);
  set_key(pass);
  graphs_.run(key_, [&] { run_forward(pass); });
}

void CudaGru::backward(const GruForward& pass, const GruBackward& gradients) {
  if (!recurs(pass)) return run_backward(pass, gradients);
  set_key(pass);
  add_to_key({gradients.output_gradient, gradients.input_gradient, gradients.final_gradient,
              gradients.initial_gradient},
             key_);
  add_to_key(gradients.weight_gradients, key_);
  graphs_.run(key_, [&] { run_backward(pass, gradients); });
}

void CudaGru::run_forward(const GruForward& pass) {
  for (const auto& [cell, part, floats, in_space] : runs_) {
    store({part_of(pass.weights[cell], part) + floats.first, 1, floats.count}, weights_, in_space);
  }
  const auto& [sequences, training, work_bytes, reserve_bytes] = *batch_;
  const void* input = given(pass.input, input_);
  const void* initial = packed(pass.initial_state, initial_);
  void* output = target(pass.output, output_);
  void* final = room_for(pass.final_state, final_);
  check(cudnnRNNForward(cudnn_, rnn_.get(), training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                        nullptr, sequences.input.get(), input, sequences.output.get(), output,
                        sequences.state.get(), initial, final, nullptr, nullptr, nullptr, weight_bytes_,
                        weights_.data(), work_bytes, work_.data(), reserve_bytes,
                        reserve_bytes == 0 ? nullptr : reserve_.data()),
        "cudnnRNNForward");
  if (narrow_) fetch(output_, 0, pass.output);
  unpack(final_, pass.final_state);
}

void CudaGru::run_backward(const GruForward& pass, const GruBackward& gradients) {
  // cuDNN can only add to the weights' gradients.
  device_.zero(room_of(weight_gradients_, weight_bytes_));
  if (pass.lanes > 0) {
    expect(gradients.output_gradient.contiguous() && gradients.input_gradient.contiguous(),
           "contiguous sequences");
    const auto& [sequences, training, work_bytes, reserve_bytes] = *batch_;
    const void* input = narrow_ ? input_.data() : pass.input.data;
    const void* output = narrow_ ? output_.data() : pass.output.data;
    const void* initial = pass.initial_state.empty() ? nullptr : initial_.data();
    const void* output_gradient = given(gradients.output_gradient, output_gradient_);
    const void* final_gradient = packed(gradients.final_gradient, final_);
    void* input_gradient = target(gradients.input_gradient, input_gradient_);
    void* initial_gradient = room_for(gradients.initial_gradient, initial_gradient_);
    check(cudnnRNNBackwardData_v8(cudnn_, rnn_.get(), nullptr, sequences.output.get(), output,
                                  output_gradient, sequences.input.get(), input_gradient,
                                  sequences.state.get(), initial, final_gradient, initial_gradient, nullptr,
                                  nullptr, nullptr, nullptr, weight_bytes_, weights_.data(), work_bytes,
                                  work_.data(), reserve_bytes, reserve_.data()),
          "cudnnRNNBackwardData_v8");
    check(cudnnRNNBackwardWeights_v8(cudnn_, rnn_.get(), CUDNN_WGRAD_MODE_ADD, nullptr, sequences.input.get(),
                                     input, sequences.state.get(), initial, sequences.output.get(), output,
                                     weight_bytes_, weight_gradients_.data(), work_bytes, work_.data(),
                                     reserve_bytes, reserve_.data()),
          "cudnnRNNBackwardWeights_v8");
    if (narrow_) fetch(input_gradient_, 0, gradients.input_gradient);
    // cuDNN does not say what it leaves there.
    zero_padding(stream_, gradients.input_gradient, pass.lengths);
    unpack(initial_gradient_, gradients.initial_gradient);
  }
  for (const auto& [cell, part, floats, in_space] : runs_) {
    fetch(weight_gradients_, in_space,
          {part_of(gradients.weight_gradients[cell], part) + floats.first, 1, floats.count});
  }
}

}  // namespace congru::cuda
