#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <new>
#include <optional>
#include <span>
#include <vector>

#include "job/model_info.h"
#include "ops/dropout.h"
#include "ops/row_index.h"

// A model's forward pass only records its operations, on a Tape. Nothing is computed until a TapeRunner runs
// that tape. So the rows to pull, the memory and the order of the pushes are all known before the first
// operation runs, and the planner learns what a model needs without a device.

namespace congru {

class NodeCall;
class Tape;

// A matrix that a tape will compute. It is valid until the tape begins another pass. A default one is absent.
// A sequence is time-major: row = time * lanes + lane.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Tape& tape, Index number) : tape_(&tape), number_(number) {}

  explicit operator bool() const { return tape_ != nullptr; }
  Tape& tape() const { return *tape_; }
  Index number() const { return number_; }
  Index rows() const;
  Index cols() const;

 private:
  Tape* tape_ = nullptr;
  Index number_ = -1;
};

// A function of a NodeCall. It holds a lambda in itself, since std::function would allocate in every step.
class Action {
 public:
  Action() = default;
  template <class Lambda>
  Action(const Lambda& lambda)  // NOLINT(google-explicit-constructor): as std::function.
      : invoke_([](const void* held, const NodeCall& call) { (*static_cast<const Lambda*>(held))(call); }) {
    static_assert(sizeof(Lambda) <= sizeof held_ && std::is_trivially_copyable_v<Lambda>);
    new (held_.data()) Lambda(lambda);
  }

  explicit operator bool() const { return invoke_ != nullptr; }
  void operator()(const NodeCall& call) const { invoke_(held_.data(), call); }

 private:
  alignas(void*) std::array<std::byte, 128> held_{};
  void (*invoke_)(const void*, const NodeCall&) = nullptr;
};

// What an operation's backward can do to its inputs' gradients. Where it cannot do what is needed, the runner
// zeroes a gradient first, or gives it a spare one to add afterwards.
enum class Writes : std::uint8_t { kAssignsOrAdds, kOnlyAssigns, kOnlyAdds };

// One operation. Its actions find its matrices through their NodeCall.
struct Node {
  std::optional<Operation> operation;  // The kernels that it needs, beyond products and copies.
  Writes writes = Writes::kAssignsOrAdds;
  // What backward reads of the forward pass. Other values give their memory back early.
  bool needs_inputs = false;
  bool needs_outputs = false;
  bool is_loss = false;      // Backward begins here.
  Index scratch_floats = 0;  // For backward.
  Index own_floats = 0;      // What it keeps outside the arena, for the planner.
  Action forward;            // A loss has none, since it does all its work in backward.
  Action backward;           // An operation without one gives constants.

  // The tape fills these in.
  Range inputs;
  std::array<Index, 2> outputs{-1, -1};  // Buffers.
};

struct Shape2d {
  Index rows = 0;
  Index cols = 0;
};

class Tape {
 public:
  // A matrix in memory. The tensors in one share its columns, and each has some of its rows.
  struct Buffer {
    Shape2d shape;
    ParameterId parameter = -1;   // If it is a dense parameter.
    const float* data = nullptr;  // If the caller holds it.
    bool is_constant = false;     // Nobody wants its gradient.
    Index first_tensor = -1;

    bool is_in_arena() const { return parameter < 0 && data == nullptr; }
  };
  struct Part {
    Index buffer = 0;
    Range rows;
    Index next_in_buffer = -1;
    const RowIndex* ids = nullptr;  // If its rows are those of a table.
  };
  // What the pass does with one parameter.
  struct Usage {
    Index tensor = -1;  // Of a dense parameter.
    Index lookup = -1;  // The node of a table's lookups, which all share one.
    Index layer_runs = 0;
  };

  // The model info must outlive it.
  explicit Tape(const ModelInfo& model_info)
      : model_info_(model_info), usages_(model_info.parameters.size()) {}
  Tape(const Tape&) = delete;

  // These forget the pass before. Only training has dropout, losses and a backward pass.
  void begin_training(const Dropout& dropout);
  void begin_inference();

  Tensor parameter(ParameterId id);
  // Contiguous memory of the device, which must stay as it is until the tape has run.
  Tensor constant(ConstMatrix values);
  // Each dropout has masks of its own, chosen by a number that rises with each. This sets the next one's.
  void set_dropout_site(Index site) { dropout_.site = static_cast<std::uint32_t>(site); }

  // For operations.

  // Adds a node, and returns its first output. Absent inputs keep their places.
  Tensor record(Node node, std::span<const Tensor> inputs, std::optional<Shape2d> output,
                std::optional<Shape2d> second_output = {});
  Tensor record(const Node& node, std::initializer_list<Tensor> inputs, std::optional<Shape2d> output,
                std::optional<Shape2d> second_output = {}) {
    return record(node, std::span(inputs.begin(), inputs.size()), output, second_output);
  }
  Tensor second_output() { return {*this, buffers_[nodes_.back().outputs[1]].first_tensor}; }
  // Gives the node's first output a row for each id, below the rows that it has.
  Tensor append_rows(Index node, const RowIndex& ids);
  Dropout next_dropout();
  // Counts a loss's predictions, and returns its number.
  Index add_loss(Index predictions, Index classes);
  void add_gru(const GruShape& shape, bool full_lanes) { grus_.emplace_back(shape, full_lanes); }
  Usage& usage(ParameterId id) { return usages_[id]; }

  // What has been recorded.

  const ModelInfo& model_info() const { return model_info_; }
  bool is_training() const { return training_; }
  std::span<const Node> nodes() const { return nodes_; }
  std::span<const Buffer> buffers() const { return buffers_; }
  std::span<const Part> parts() const { return parts_; }     // By a tensor's number.
  std::span<const Index> inputs() const { return inputs_; }  // Tensors' numbers, or -1. See Node::inputs.
  std::span<const Usage> usages() const { return usages_; }
  std::span<const std::pair<GruShape, bool>> grus() const { return grus_; }
  bool is_ragged() const { return std::ranges::count(grus_, false, &std::pair<GruShape, bool>::second) > 0; }
  Index losses() const { return losses_; }
  Index predictions() const { return predictions_; }
  Index classes() const { return classes_; }  // The most logits of one prediction.

 private:
  Tensor add_buffer(Buffer buffer);

  const ModelInfo& model_info_;
  bool training_ = false;
  Dropout dropout_;
  std::vector<Node> nodes_;
  std::vector<Buffer> buffers_;
  std::vector<Part> parts_;
  std::vector<Index> inputs_;
  std::vector<Usage> usages_;  // By parameter.
  std::vector<std::pair<GruShape, bool>> grus_;
  Index losses_ = 0;
  Index predictions_ = 0;
  Index classes_ = 0;
};

inline Index Tensor::rows() const { return tape_->parts()[number_].rows.count; }
inline Index Tensor::cols() const { return tape_->buffers()[tape_->parts()[number_].buffer].shape.cols; }
inline Shape2d shape_of(Tensor tensor) { return {tensor.rows(), tensor.cols()}; }

}  // namespace congru
