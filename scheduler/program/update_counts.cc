#include "scheduler/program/update_counts.h"

#include <algorithm>

namespace congru {

void UpdateCounts::add(Apply& apply, std::span<const Computed* const> slices) {
  std::vector<Index> left_out_by(parameters_);
  for (const Computed* slice : slices) {
    changed_.insert(slice->edited.begin(), slice->edited.end());
    for (const ParameterId id : slice->left_out) {
      if (id >= 0 && id < std::ssize(left_out_by)) ++left_out_by[id];
    }
  }
  for (std::size_t id = 0; id < parameters_; ++id) {
    if (left_out_by[id] < std::ssize(slices)) {
      changed_.insert(static_cast<ParameterId>(id));
      continue;
    }
    skipped.resize(parameters_);
    ++skipped[id].updates;
    skipped[id].steps += apply.slice == 0 ? 1 : 0;
  }
  apply.skipped = skipped;
}

std::vector<Index> UpdateCounts::counts(Index updates) const {
  std::vector<Index> counts(parameters_, updates);
  for (std::size_t id = 0; id < skipped.size(); ++id) counts[id] -= skipped[id].updates;
  return counts;
}

void UpdateCounts::set_counts(const std::vector<Index>& counts, Index updates) {
  skipped.resize(parameters_);
  for (std::size_t id = 0; id < std::min(counts.size(), parameters_); ++id) {
    if (counts[id] >= 0) skipped[id].updates = updates - counts[id];
  }
}

}  // namespace congru
