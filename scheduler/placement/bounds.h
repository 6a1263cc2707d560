#pragma once

#include <optional>
#include <vector>

#include "scheduler/placement/constraints.h"

// Counting arguments that refute a partial placement at once, where search would try every arrangement.

namespace congru {

// A placement under way.
struct Partial {
  std::vector<Index> host_of_unit;  // -1 while it is open.
  std::vector<HostSet> choices;     // By unit.
  std::vector<Load> rooms;          // What each host has left.
};

struct Shortage {
  std::vector<Index> units;  // Those that cannot all be placed.
  Clash clash;
};

// Finds open units that need more parts, GPUs or memory than the hosts still open to them have. It adds the
// work that it did to `steps`.
std::optional<Shortage> find_shortage(const Constraints& constraints, const Partial& partial, Index& steps);

}  // namespace congru
