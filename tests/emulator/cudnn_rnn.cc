// The stand-in for cuDNN's three RNN passes: their rules, and the way from GPU memory to ReferenceGru.

#include <algorithm>
#include <cmath>

#include "tests/emulator/cudnn_objects.h"
#include "tests/emulator/reference_gru.h"

namespace congru::emulator {
namespace {

// A buffer whose size the caller gives.
struct Space {
  const void* data;
  std::size_t size;
};

struct TempSizes {
  std::size_t work;
  std::size_t reserve;
};

// As in cuDNN, a smaller batch can need more.
TempSizes temp_sizes(const RnnDescription& rnn, const DataDescription& x, bool training) {
  const std::size_t states = x.steps * x.lengths.size() * rnn.hidden * bytes_of(rnn.format());
  const std::size_t uneven = x.lengths.size() % 2 == 1 ? 16384 : 0;
  return {3 * states + uneven, training ? 4 * states * rnn.pseudo_layers() + uneven : 0};
}

// What a training pass leaves in its reserve space. The GPU's memory only has a pattern in place of it.
struct Reserved {
  ReferenceGru gru;
  std::vector<int> lengths;
  std::map<std::string, std::uint64_t> hashes;  // Of what must stay unchanged until the last backward pass.
  bool data_done = false;
};

std::map<const void*, Reserved>& reserved_spaces() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const spaces = new std::map<const void*, Reserved>;
  return *spaces;
}

// The arguments that all three passes have.
class Pass {
 public:
  Pass(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, const std::int32_t* device_lengths,
       cudnnRNNDataDescriptor_t x, cudnnRNNDataDescriptor_t y, cudnnTensorDescriptor_t state, Space weights,
       Space work, Space reserve, bool training)
      : stream_(machine().own_stream(cudnn().own_handle(handle).stream).get()),
        rnn_(cudnn().rnn(rnn)),
        x_(*cudnn().data.at(x)),
        y_(*cudnn().data.at(y)),
        weight_space_(rnn_),
        weights_(weights),
        work_(work),
        reserve_(reserve),
        training_(training) {
    require(device_lengths == nullptr, "devSeqLengths must be null from cuDNN 8.9.1 on");
    check_descriptors(*cudnn().tensors.at(state));
    const TempSizes needed = temp_sizes(rnn_, x_, training);
    require(weights.size >= weight_space_.size, "the weight space is too small");
    require(work.size >= needed.work, "the workspace is too small: {} bytes, of {}", work.size, needed.work);
    require(reserve.size >= needed.reserve, "the reserve space is too small: {} bytes, of {}", reserve.size,
            needed.reserve);
    if (!stream_->capture) return;
    require(!ragged(), "a graph would freeze the lengths of this ragged batch");
    descriptors_in_graph_ = {cudnn().rnns.at(rnn), cudnn().data.at(x), cudnn().data.at(y),
                             cudnn().tensors.at(state)};
  }

  // Queues `run`, unless cuDNN would refuse the call.
  cudnnStatus_t enqueue(const std::function<void(const Pass&)>& run) const {
    if (const std::optional<std::string> reason = why_unsupported())
      return cudnn().refuse(CUDNN_STATUS_NOT_SUPPORTED, *reason);
    if (stream_->capture && strikes(Fault::kRefusedCapture)) stream_->capture->invalidated = true;
    if (machine().gpus[stream_->gpu].failure != cudaSuccess ||
        (stream_->capture && stream_->capture->invalidated))
      return cudnn().refuse(CUDNN_STATUS_EXECUTION_FAILED, "(injected)");
    machine().enqueue(*stream_, {machine().call, [pass = *this, run] {
                                   pass.begin();
                                   run(pass);
                                 }});
    return CUDNN_STATUS_SUCCESS;
  }

  void forward(const void* x, void* y, const void* hx, void* hy) const {
    ReferenceGru gru(problem(), read_weights());
    Floats state = read_state(hx, "hx");
    Floats output = gru.forward(read_sequence(x_, x, "x"), state);
    inject_faults(output);
    write_sequence(y_, output, y_.fill.value_or(NAN), y, "y");
    write_state(state, hy, "hy");
    if (!training_) return;
    std::ranges::fill(bytes(reserve_, "the reserve space"), std::byte{0xFE});
    Reserved reserved{std::move(gru), x_.lengths};
    for (const auto& [name, contents] : {std::pair{"x", bytes(x_, x, "x")},
                                         {"y", bytes(y_, y, "y")},
                                         {"hx", state_bytes(hx, "hx")},
                                         {"the weight space", bytes(weights_, "the weight space")},
                                         {"the reserve space", bytes(reserve_, "the reserve space")}})
      reserved.hashes[name] = hash_of(contents);
    reserved_spaces().insert_or_assign(reserve_.data, std::move(reserved));
  }

  void backward_data(const void* y, const void* dy, void* dx, const void* hx, const void* dhy,
                     void* dhx) const {
    Reserved& reserved =
        unchanged_since_forward(y, hx, "the weight space", bytes(weights_, "the weight space"));
    require(!std::exchange(reserved.data_done, true), "this forward pass has had its backward pass already");
    Floats state = read_state(dhy, "dhy");
    write_sequence(x_, reserved.gru.backward_data(read_sequence(y_, dy, "dy"), state), NAN, dx, "dx");
    write_state(state, dhx, "dhx");
  }

  // Here the weight space is that of the gradients.
  void backward_weights(const void* x, const void* hx, const void* y) const {
    const Reserved& reserved = unchanged_since_forward(y, hx, "x", bytes(x_, x, "x"));
    require(reserved.data_done, "cudnnRNNBackwardData_v8 must come first");
    std::vector<PseudoLayer> sums = read_weights();
    reserved.gru.add_weight_gradients(sums);
    each_weight(sums,
                [&](const Floats& values, std::span<std::byte> to) { encode(values, rnn_.format(), to); });
    reserved_spaces().erase(reserve_.data);
  }

 private:
  int batch() const { return static_cast<int>(x_.lengths.size()); }
  bool packed() const { return x_.layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED; }
  bool ragged() const { return std::ranges::min(x_.lengths) < x_.steps; }

  bool strikes(Fault fault) const {
    const Settings& settings = machine().settings;
    return (settings.fault_width == 0 || settings.fault_width == rnn_.hidden) &&
           (settings.fault_batch == 0 || settings.fault_batch == batch()) && machine().strikes(fault, gpu_);
  }

  void check_descriptors(const TensorDescription& state) const {
    require(x_.steps > 0 && x_.steps == y_.steps && x_.lengths == y_.lengths && x_.layout == y_.layout,
            "xDesc and yDesc disagree, or are not set");
    require(x_.type == rnn_.type && y_.type == rnn_.type, "the sequences' type is not the RNN's");
    require(x_.width == rnn_.input && y_.width == rnn_.directions * rnn_.hidden,
            "the sequences' widths are not the RNN's");
    require(packed() || rnn_.padded_io, "a padded layout needs CUDNN_RNN_PADDED_IO_ENABLED");
    require(state == TensorDescription{rnn_.type,
                                       {rnn_.pseudo_layers(), batch(), rnn_.hidden},
                                       {batch() * rnn_.hidden, rnn_.hidden, 1}},
            "hDesc is not a packed tensor of [pseudo-layers, batch, hidden]");
    require(!training_ || std::ranges::min(x_.lengths) > 0, "training needs lengths above 0");
  }

  std::optional<std::string> why_unsupported() const {
    if (rnn_.type == CUDNN_DATA_BFLOAT16 && machine().settings.architecture < 80)
      return "bfloat16 needs compute capability 80";
    return std::nullopt;
  }

  GruProblem problem() const {
    const bool tf32 = rnn_.math != CUDNN_FMA_MATH && machine().settings.architecture >= 80;
    return {.input = rnn_.input,
            .hidden = rnn_.hidden,
            .layers = rnn_.layers,
            .directions = rnn_.directions,
            .steps = x_.steps,
            .lengths = x_.lengths,
            .factors = rnn_.type == CUDNN_DATA_FLOAT && tf32 ? Format::kTf32 : rnn_.format(),
            .states = rnn_.format()};
  }

  void begin() const {
    for (const std::weak_ptr<void>& descriptor : descriptors_in_graph_)
      require(!descriptor.expired(), "a descriptor that the graph was captured with has been destroyed");
    std::ranges::fill(bytes(work_, "the workspace"), std::byte{0xFF});
  }

  void inject_faults(Floats& output) const {
    if (strikes(Fault::kWrongGru)) output[0] += 0.5F;
    if (rnn_.directions == 2 && strikes(Fault::kWrongReverseGru)) output[rnn_.hidden] += 0.5F;
  }

  Reserved& unchanged_since_forward(const void* y, const void* hx, const char* other_name,
                                    std::span<std::byte> other) const {
    const auto found = reserved_spaces().find(reserve_.data);
    require(found != reserved_spaces().end() && found->second.lengths == x_.lengths,
            "the reserve space is not from a training pass over this batch");
    for (const auto& [name, contents] : {std::pair{other_name, other},
                                         {"y", bytes(y_, y, "y")},
                                         {"hx", state_bytes(hx, "hx")},
                                         {"the reserve space", bytes(reserve_, "the reserve space")}})
      require(found->second.hashes.at(name) == hash_of(contents), "{} has changed since the forward pass",
              name);
    return found->second;
  }

  static std::span<std::byte> bytes(Space space, const char* name) {
    require(address_of(space.data) % 16 == 0, "{} is not aligned to 16 bytes", name);
    return machine().contents(space.data, space.size, name);
  }

  std::span<std::byte> bytes(const DataDescription& data, const void* sequence, const char* name) const {
    std::size_t rows = 0;
    for (const int length : data.lengths) rows += packed() ? length : data.steps;
    return bytes({sequence, rows * data.width * bytes_of(rnn_.format())}, name);
  }

  std::size_t state_size() const {
    return static_cast<std::size_t>(rnn_.pseudo_layers()) * batch() * rnn_.hidden;
  }

  std::span<std::byte> state_bytes(const void* state, const char* name) const {
    return bytes({state, state == nullptr ? 0 : state_size() * bytes_of(rnn_.format())}, name);
  }

  // Calls visit(its row in the GPU's layout, its row in ReferenceGru's) for each real step of each sequence.
  void each_step(const std::function<void(std::size_t, std::size_t)>& visit) const {
    std::size_t packed_row = 0;
    for (std::size_t row = 0; row < x_.steps * x_.lengths.size(); ++row) {
      if (static_cast<int>(row / batch()) < x_.lengths[row % batch()])
        visit(packed() ? packed_row++ : row, row);
    }
  }

  Floats read_sequence(const DataDescription& data, const void* from, const char* name) const {
    const Floats stored = decode(bytes(data, from, name), rnn_.format());
    Floats padded(data.steps * data.lengths.size() * data.width);
    each_step([&](std::size_t there, std::size_t here) {
      std::copy_n(&stored[there * data.width], data.width, &padded[here * data.width]);
    });
    return padded;
  }

  void write_sequence(const DataDescription& data, const Floats& padded, float fill, void* to,
                      const char* name) const {
    const std::span<std::byte> contents = bytes(data, to, name);
    Floats stored(contents.size() / bytes_of(rnn_.format()), fill);
    each_step([&](std::size_t there, std::size_t here) {
      std::copy_n(&padded[here * data.width], data.width, &stored[there * data.width]);
    });
    encode(stored, rnn_.format(), contents);
  }

  Floats read_state(const void* from, const char* name) const {
    return from == nullptr ? Floats(state_size()) : decode(state_bytes(from, name), rnn_.format());
  }

  void write_state(const Floats& state, void* to, const char* name) const {
    if (to != nullptr) encode(state, rnn_.format(), state_bytes(to, name));
  }

  void each_weight(std::vector<PseudoLayer>& layers,
                   const std::function<void(Floats&, std::span<std::byte>)>& visit) const {
    const std::span<std::byte> space = bytes(weights_, "the weight space");
    for (std::size_t cell = 0; cell < layers.size(); ++cell) {
      for (std::size_t id = 0; id < 6; ++id) {
        const auto [matrix, bias] = weight_space_.parts[cell][id];
        visit(layers[cell].matrices[id], space.subspan(matrix.offset, matrix.size));
        visit(layers[cell].biases[id], space.subspan(bias.offset, bias.size));
      }
    }
  }

  std::vector<PseudoLayer> read_weights() const {
    std::vector<PseudoLayer> layers(rnn_.pseudo_layers());
    each_weight(layers,
                [&](Floats& values, std::span<std::byte> from) { values = decode(from, rnn_.format()); });
    return layers;
  }

  Stream* stream_;  // Only until the pass is queued.
  int gpu_ = stream_->gpu;
  RnnDescription rnn_;
  DataDescription x_;
  DataDescription y_;
  WeightSpace weight_space_;
  Space weights_;
  Space work_;
  Space reserve_;
  bool training_;
  std::vector<std::weak_ptr<void>> descriptors_in_graph_;
};

}  // namespace

// A GRU has no cell state, so cuDNN ignores those arguments.
extern "C" {

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x,
                                        std::size_t* work, std::size_t* reserve) {
  const Call call;
  cudnn().own_handle(handle);
  const TempSizes sizes = temp_sizes(cudnn().rnn(rnn), *cudnn().data.at(x), mode == CUDNN_FWD_MODE_TRAINING);
  *work = sizes.work;
  *reserve = sizes.reserve;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t mode,
                              const std::int32_t device_lengths[], cudnnRNNDataDescriptor_t x_data,
                              const void* x, cudnnRNNDataDescriptor_t y_data, void* y,
                              cudnnTensorDescriptor_t state, const void* hx, void* hy,
                              cudnnTensorDescriptor_t /*cell*/, const void* /*cx*/, void* /*cy*/,
                              std::size_t weight_bytes, const void* weights, std::size_t work_bytes,
                              void* work, std::size_t reserve_bytes, void* reserve) {
  const Call call;
  require(x != y && (hx == nullptr || hx != hy), "an output is also an input");
  return Pass(handle, rnn, device_lengths, x_data, y_data, state, {weights, weight_bytes}, {work, work_bytes},
              {reserve, reserve_bytes}, mode == CUDNN_FWD_MODE_TRAINING)
      .enqueue([=](const Pass& pass) { pass.forward(x, y, hx, hy); });
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      const std::int32_t device_lengths[], cudnnRNNDataDescriptor_t y_data,
                                      const void* y, const void* dy, cudnnRNNDataDescriptor_t x_data,
                                      void* dx, cudnnTensorDescriptor_t state, const void* hx,
                                      const void* dhy, void* dhx, cudnnTensorDescriptor_t /*cell*/,
                                      const void* /*cx*/, const void* /*dcy*/, void* /*dcx*/,
                                      std::size_t weight_bytes, const void* weights, std::size_t work_bytes,
                                      void* work, std::size_t reserve_bytes, void* reserve) {
  const Call call;
  require(dx != dy && (dhx == nullptr || dhx != dhy), "an output is also an input");
  return Pass(handle, rnn, device_lengths, x_data, y_data, state, {weights, weight_bytes}, {work, work_bytes},
              {reserve, reserve_bytes}, true)
      .enqueue([=](const Pass& pass) { pass.backward_data(y, dy, dx, hx, dhy, dhx); });
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         cudnnWgradMode_t mode, const std::int32_t device_lengths[],
                                         cudnnRNNDataDescriptor_t x_data, const void* x,
                                         cudnnTensorDescriptor_t state, const void* hx,
                                         cudnnRNNDataDescriptor_t y_data, const void* y,
                                         std::size_t weight_bytes, void* gradients, std::size_t work_bytes,
                                         void* work, std::size_t reserve_bytes, void* reserve) {
  const Call call;
  require(mode == CUDNN_WGRAD_MODE_ADD, "cuDNN refuses CUDNN_WGRAD_MODE_SET");
  return Pass(handle, rnn, device_lengths, x_data, y_data, state, {gradients, weight_bytes},
              {work, work_bytes}, {reserve, reserve_bytes}, true)
      .enqueue([=](const Pass& pass) { pass.backward_weights(x, hx, y); });
}

}  // extern "C"
}  // namespace congru::emulator
