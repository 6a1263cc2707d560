#include "models/tape/tape_plan.h"

#include <algorithm>

namespace congru {
namespace {

std::span<const Index> inputs_of(const Tape& tape, const Node& node) {
  return tape.inputs().subspan(node.inputs.first, node.inputs.count);
}

Index floats_in(const Tape::Buffer& buffer) { return buffer.shape.rows * buffer.shape.cols; }

}  // namespace

// Time counts the nodes forward, and then goes on counting as backward returns through them.
Index TapePlan::make(const Tape& tape, bool steady) {
  const Index nodes = std::ssize(tape.nodes());
  arena_.clear();
  inputs_.assign(tape.inputs().size(), {});
  buffers_.assign(tape.buffers().size(), {});
  steps_.assign(nodes, {});
  has_gradient_.assign(tape.parts().size(), false);
  for (Index node = 0; node < nodes; ++node) plan_forward(tape, node);
  for (Index node = nodes - 1; node >= 0 && tape.is_training(); --node)
    plan_backward(tape, node, 2 * nodes - 1 - node);
  for (const Buffer& buffer : buffers_) {
    if (buffer.last_input >= 0) inputs_[buffer.last_input].is_last_use = true;
  }
  return arena_.lay_out(steady);
}

void TapePlan::keep_value(Index buffer, Index time) {
  if (buffers_[buffer].value_block >= 0) arena_.keep_until(buffers_[buffer].value_block, time);
}

void TapePlan::keep_gradient(const Tape& tape, Index buffer, Index time) {
  Index& block = buffers_[buffer].gradient_block;
  if (block < 0) block = arena_.add(floats_in(tape.buffers()[buffer]), time);
  arena_.keep_until(block, time);
}

void TapePlan::plan_forward(const Tape& tape, Index node) {
  const Node& own = tape.nodes()[node];
  for (const Index tensor : inputs_of(tape, own)) {
    if (tensor < 0) continue;
    const Index buffer = tape.parts()[tensor].buffer;
    keep_value(buffer, node);
    ParameterId& needed = steps_[node].parameters_needed;
    needed = std::max(needed, tape.buffers()[buffer].parameter + 1);
  }
  for (const Index buffer : own.outputs) {
    if (buffer >= 0) buffers_[buffer].value_block = arena_.add(floats_in(tape.buffers()[buffer]), node);
  }
}

void TapePlan::plan_backward(const Tape& tape, Index node, Index time) {
  const Node& own = tape.nodes()[node];
  const auto has_any_gradient = [&](Index buffer) {
    return buffer >= 0 && buffers_[buffer].gradient_block >= 0;
  };
  if (!own.backward || !(own.is_loss || std::ranges::any_of(own.outputs, has_any_gradient))) return;
  steps_[node].goes_backward = true;
  steps_[node].scratch_block = arena_.add(own.scratch_floats, time);
  for (const Index buffer : own.outputs) {
    if (buffer < 0) continue;
    // The first output always has a gradient, if only of zeros.
    if (buffer == own.outputs[0] || has_any_gradient(buffer)) keep_gradient(tape, buffer, time);
    if (own.needs_outputs) keep_value(buffer, time);
  }
  for (Index place = own.inputs.first; place < own.inputs.end(); ++place) {
    if (tape.inputs()[place] >= 0) plan_input(tape, own, place, time);
  }
}

void TapePlan::plan_input(const Tape& tape, const Node& node, Index place, Index time) {
  const Index tensor = tape.inputs()[place];
  const Tape::Part& part = tape.parts()[tensor];
  const Tape::Buffer& buffer = tape.buffers()[part.buffer];
  if (node.needs_inputs) keep_value(part.buffer, time);
  if (buffer.parameter >= 0) {
    buffers_[part.buffer].last_input = place;
  } else {
    keep_gradient(tape, part.buffer, time);
  }
  const bool is_first = !has_gradient_[tensor];
  has_gradient_[tensor] = true;
  Input& input = inputs_[place];
  if (node.writes == Writes::kOnlyAssigns) {
    if (!is_first) input.spare_block = arena_.add(part.rows.count * buffer.shape.cols, time);
    return;
  }
  input.zero_first = is_first && node.writes == Writes::kOnlyAdds;
  input.write = is_first && !input.zero_first ? Write::kAssign : Write::kAdd;
}

}  // namespace congru
