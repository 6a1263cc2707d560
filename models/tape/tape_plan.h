#pragma once

#include "models/tape/arena.h"
#include "models/tape/tape.h"

namespace congru {

// Where a tape's values and gradients are in the arena, and what each node's backward must do. Planning
// allocates nothing once it has seen as long a tape.
class TapePlan {
 public:
  // How one input of one node gets its gradient. A block of -1 is none.
  struct Input {
    Write write = Write::kAssign;
    bool zero_first = false;
    Index spare_block = -1;    // It is assigned here, and then added.
    bool is_last_use = false;  // Of a dense parameter, which can then be pushed.
  };
  struct Buffer {
    Index value_block = -1;
    Index gradient_block = -1;
    Index last_input = -1;
  };
  struct Step {
    bool goes_backward = false;  // A loss depends on it.
    Index scratch_block = -1;
    ParameterId parameters_needed = 0;  // It reads only those before this one.
  };

  // Returns the floats of the arena. See Arena::lay_out for `steady`.
  Index make(const Tape& tape, bool steady = false);

  const Input& input(Index place) const { return inputs_[place]; }
  const Buffer& buffer(Index number) const { return buffers_[number]; }
  const Step& step(Index node) const { return steps_[node]; }
  // Whether any backward writes the tensor's gradient.
  bool has_gradient(Index tensor) const { return has_gradient_[tensor]; }
  Index offset(Index block) const { return arena_.offset(block); }

 private:
  void plan_forward(const Tape& tape, Index node);
  void plan_backward(const Tape& tape, Index node, Index time);
  void plan_input(const Tape& tape, const Node& node, Index place, Index time);
  void keep_gradient(const Tape& tape, Index buffer, Index time);
  void keep_value(Index buffer, Index time);

  Arena arena_;
  std::vector<Input> inputs_;
  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::vector<bool> has_gradient_;
};

}  // namespace congru
