#include "models/tape/dry_run.h"

#include <algorithm>

#include "models/tape/tape_plan.h"
#include "ops/device.h"

namespace congru {
namespace {

// The host's lists of ids for each token, counted as floats.
constexpr Index kListFloats = 64;

struct Floats {
  Index activations = 0;
  Index rows = 0;  // Of tables that go by rows, and are not carried.
};

Floats floats_of(const Tape& tape) {
  Floats floats{with_spare_room(TapePlan().make(tape))};
  for (const Node& node : tape.nodes()) floats.activations += node.own_floats;
  for (std::size_t id = 0; id < tape.usages().size(); ++id) {
    const Index lookup = tape.usages()[id].lookup;
    if (lookup < 0) continue;
    const Shape2d rows = tape.buffers()[tape.nodes()[lookup].outputs[0]].shape;
    // The merged gradient.
    floats.activations += rows.rows * rows.cols;
    if (tape.model_info().parameters[id].storage == Storage::kRows) floats.rows += rows.rows * rows.cols;
  }
  return floats;
}

void note_operations(const Tape& tape, Workload& work) {
  // Every model is updated, and its evaluation may score and rank classes.
  work.uses = {{Operation::kGru},
               {Operation::kSoftmax},
               {Operation::kNorm},
               {Operation::kUpdate},
               {Operation::kRanking}};
  for (const Node& node : tape.nodes()) {
    if (node.operation) work.need({*node.operation});
  }
  for (std::size_t id = 0; id < tape.usages().size(); ++id) {
    const ParameterSpec& spec = tape.model_info().parameters[id];
    if (tape.usages()[id].lookup < 0 || !spec.exported()) continue;
    for (const Operation operation : {Operation::kLookup, Operation::kNorm, Operation::kUpdate})
      work.need({operation, spec.by_rows()});
  }
  work.classes = tape.classes();
  work.grus = {.full_lanes = true};
  work.gru_floats = 0;
  for (const auto& [shape, full_lanes] : tape.grus()) {
    if (std::ranges::count(work.grus.shapes, shape) == 0) work.grus.shapes.push_back(shape);
    work.grus.full_lanes &= full_lanes;
    for (Index layer = 0; layer < shape.layers; ++layer)
      work.gru_floats += kGates * shape.output() * (shape.input_of(layer) + shape.hidden);
  }
}

// Memory grows in proportion to the lanes, so a few thousand tokens show its slope.
Index lanes_for(Index length) { return divide_up(4096, length); }

Growth growth_of(Index without_lanes, Index with_lanes, Index length) {
  return {divide_up(with_lanes - without_lanes, lanes_for(length) * length), without_lanes};
}

}  // namespace

void measure_training(ModelInfo& model_info, const RecordSample& record, double dropout, Index length) {
  Tape tape(model_info);
  Workload& work = model_info.workload;
  std::vector<Floats> floats;
  for (const Index lanes : {Index{0}, lanes_for(length)}) {
    tape.begin_training({.rate = static_cast<float>(dropout), .lanes = {0, lanes}});
    record(tape, lanes, length);
    floats.push_back(floats_of(tape));
  }
  note_operations(tape, work);
  work.activation_floats = growth_of(floats[0].activations, floats[1].activations, length);
  work.activation_floats += {kListFloats};
  work.row_floats = growth_of(floats[0].rows, floats[1].rows, length);
}

Index evaluation_floats(const ModelInfo& model_info, const RecordSample& record, Index tokens, Index length) {
  if (tokens == 0) return 0;
  Tape tape(model_info);
  tape.begin_training({});
  record(tape, divide_up(tokens, length), length);
  return floats_of(tape).activations + kListFloats * tokens + kCpuLogitBudget;
}

}  // namespace congru
