#pragma once

#include <algorithm>

#include "ops/gpu.h"

namespace congru {

// Puts each GPU into the first group with all of whose members it is linked(a, b).
template <class Linked>
NvlinkGroups group_linked(Index gpus, const Linked& linked) {
  NvlinkGroups groups;
  for (Index gpu = 0; gpu < gpus; ++gpu) {
    const auto found = std::ranges::find_if(groups, [&](const std::vector<Index>& group) {
      return std::ranges::all_of(group, [&](Index member) { return linked(member, gpu); });
    });
    (found == groups.end() ? groups.emplace_back() : *found).push_back(gpu);
  }
  std::erase_if(groups, [](const std::vector<Index>& group) { return group.size() < 2; });
  return groups;
}

}  // namespace congru
