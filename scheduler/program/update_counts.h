#pragma once

#include <set>
#include <span>

#include "comm/messages/messages.h"

namespace congru {

// Which of a store's parameters have had a gradient, and in how many updates.
class UpdateCounts {
 public:
  explicit UpdateCounts(std::size_t parameters = 0) : parameters_(parameters) {}

  // Counts the update, and tells it what each parameter has skipped.
  void add(Apply& apply, std::span<const Computed* const> slices);
  // In these two, `updates` are the store's. Negative counts stay as they are.
  std::vector<Index> counts(Index updates) const;
  void set_counts(const std::vector<Index>& counts, Index updates);
  // See Store::changed.
  std::vector<ParameterId> changed() const { return {changed_.begin(), changed_.end()}; }

  std::vector<Skipped> skipped;  // By parameter, or empty.

 private:
  std::size_t parameters_;
  std::set<ParameterId> changed_;
};

}  // namespace congru
