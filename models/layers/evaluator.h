#pragma once

#include <deque>
#include <functional>

#include "models/layers/layers.h"
#include "models/tape/runner.h"
#include "models/tape/stages.h"

namespace congru {

// Runs a model without gradients, for scores and predictions. That may take many passes, with decisions on
// the host between them:
//
//   Tape& tape = evaluator.begin();
//   const ConstMatrix features = evaluator.keep(forward(tape, batch));
//   co_await evaluator.run();
//   co_await evaluator.score(output, features, targets);
class Evaluator {
 public:
  explicit Evaluator(TapeRunner& runner) : runner_(runner) {}

  // Before the first pass of a slice.
  void start(Parameters& parameters, const Slice& slice);

  Tape& begin();
  // Memory of the device, which keeps its values until that slot is asked for again.
  Matrix room(Shape2d shape, std::size_t slot);
  // Has the pass leave the tensor's values there.
  ConstMatrix keep(Tensor tensor, std::size_t slot = 0);
  Stages run();
  // It waits for the device.
  std::vector<float> to_host(ConstMatrix kept) const;

  // These go over one range of classes at a time, so that no table is ever held whole.
  Stages score(const ClassOutput& output, ConstMatrix features, Ids targets, Ranks ranks = {});
  // For want of targets, only the ranks and their probabilities mean anything.
  Stages rank(const ClassOutput& output, ConstMatrix features, Ranks ranks);
  Stages logits(const ClassOutput& output, ConstMatrix features, Matrix out);
  // After `score` or `rank`.
  double total_loss() const { return total_loss_; }
  TokenScore token(Index row) const { return runner_.softmax(0).token(row); }

  Index classes(const ClassOutput& output) const { return spec_of(output.bias()).rows(); }

 private:
  using UseClasses = std::function<void(Range, Linear<const float>)>;

  const ParameterSpec& spec_of(ParameterId id) const { return runner_.tape().model_info().parameters[id]; }
  // Returns whether there is anything to wait for.
  bool pull(std::span<const Lookup> lookups);
  Stages each_range_of_classes(const ClassOutput& output, UseClasses use);

  TapeRunner& runner_;
  Parameters* parameters_ = nullptr;
  Slice slice_;
  bool has_pulled_ = false;
  std::deque<Dense> slots_;
  double total_loss_ = 0;
  std::vector<Index> no_targets_;
  std::vector<Index> class_ids_;
  RowIndex class_index_;
  Dense class_weights_{runner_.device()};
  Dense class_biases_{runner_.device()};
};

}  // namespace congru
