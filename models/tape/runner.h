#pragma once

#include <deque>
#include <map>

#include "models/tape/table_lookups.h"
#include "models/tape/tape_plan.h"
#include "ops/softmax.h"

namespace congru {

// Runs what its tape has recorded, on one device. It never waits for weights: a CPU goes forward as far as
// they have arrived, and a GPU begins to train once all have. In backward it pushes each parameter's gradient
// as soon as that is complete.
class TapeRunner {
 public:
  // The model info must outlive it.
  TapeRunner(Device& device, const ModelInfo& model_info);

  Device& device() const { return device_; }
  Tape& tape() { return tape_; }

  // Once a pass is recorded. It makes room for it, and returns the rows that must be pulled. See
  // TrainingPass for the argument.
  std::span<const Lookup> prepare(bool has_new_weights = true);
  // Then, once those have been asked for:
  bool can_advance(const Parameters& parameters) const;
  // Returns whether the pass is done.
  bool advance(Parameters& parameters);
  // Of a training pass that is done. It waits for the device.
  Score score();

  // What operations keep from step to step.
  Softmax& softmax(Index loss);
  Gru& gru(ParameterId first_weight, Index run, const GruShape& shape);
  // All ids that the pass looks up in that table, in order.
  const RowIndex& index_of(ParameterId table) const { return lookups_.of(table); }
  RowSparse& rows_of(ParameterId table) { return rows_[table]; }

 private:
  friend class NodeCall;

  bool makes_a_graph() const { return tape_.is_training() && !device_.on_host(); }
  void begin_graph();
  void backward();
  void backward_of(Index node);
  void push(ParameterId id);
  Matrix part_of(const float* buffer, Index tensor) const;
  float* block(Index number) { return arena_.data() + plan_.offset(number); }
  Matrix value(Index tensor);
  Matrix gradient(Index tensor);

  Device& device_;
  Tape tape_;
  TapePlan plan_;
  Dense arena_;
  Parameters* parameters_ = nullptr;
  Index next_node_ = 0;
  bool has_new_weights_ = true;
  std::vector<const float*> weights_;
  std::vector<RowSparse>
      rows_;  // By parameter, as is the next: a table's gradient, or a carried one's new values.
  std::vector<bool> pushed_;
  TableLookups lookups_;
  std::deque<Softmax> softmaxes_;
  std::map<std::pair<ParameterId, Index>, std::unique_ptr<Gru>> grus_;
};

// What a node's actions work on. Inputs and outputs go by their places, and absent ones are empty.
class NodeCall {
 public:
  struct Gradient {
    Matrix matrix;
    Write write = Write::kAssign;
  };

  NodeCall(TapeRunner& runner, Index node)
      : runner_(runner), number_(node), node_(runner.tape_.nodes()[node]) {}

  Device& device() const { return runner_.device_; }
  TapeRunner& runner() const { return runner_; }
  Parameters& parameters() const { return *runner_.parameters_; }
  Index inputs() const { return node_.inputs.count; }
  ConstMatrix in(Index place = 0) const { return runner_.value(tensor_at(place)); }
  Matrix out(std::size_t place = 0) const;

  // In backward. The output's gradient may be changed. That of a second output is empty if nothing used it.
  Matrix out_gradient(std::size_t place = 0) const;
  Gradient in_gradient(Index place = 0) const;
  // An input that is absent or constant needs no gradient.
  bool needs_gradient(Index place) const;
  Matrix scratch(Shape2d shape) const;

 private:
  Index tensor_at(Index place) const { return runner_.tape_.inputs()[node_.inputs.first + place]; }
  Matrix whole(Index buffer, Index block) const;

  TapeRunner& runner_;
  Index number_;
  const Node& node_;
};

}  // namespace congru
