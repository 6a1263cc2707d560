#pragma once

#include <span>
#include <vector>

#include "scheduler/placement/constraints.h"

namespace congru {

struct Solution {
  enum Kind { kFound, kImpossible, kUndecided };

  Kind kind = kUndecided;
  std::vector<Index> host_of_task;
  Clash clash;  // If it is impossible. It may be empty, where only trying every way showed that.
};

// Sound and complete: it is undecided only if `steps_left` runs out. It spreads each role over the hosts.
Solution solve(const Puzzle& puzzle, std::span<const BoundRule> rules, Index& steps_left);

}  // namespace congru
