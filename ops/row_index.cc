#include "ops/row_index.h"

#include <algorithm>

namespace congru {

void RowIndex::build(Ids ids) {
  const Index count = std::ssize(ids);
  if (ids.size() >= ids_.capacity()) {
    // With room to spare, since the length of a list of merged rows differs from step to step.
    for (auto* list : {&ids_, &distinct_, &places_, &order_, &starts_}) list->reserve(2 * count + 1);
    sorted_.reserve(2 * count);
  }
  ids_.assign(ids.begin(), ids.end());
  sorted_.resize(count);
  for (Index entry = 0; entry < count; ++entry) sorted_[entry] = {ids[entry], entry};
  if (!std::ranges::is_sorted(ids)) std::sort(sorted_.begin(), sorted_.end());

  places_.resize(count);
  order_.resize(count);
  distinct_.clear();
  starts_.clear();
  for (Index rank = 0; rank < count; ++rank) {
    const auto [id, entry] = sorted_[rank];
    if (distinct_.empty() || distinct_.back() != id) {
      distinct_.push_back(id);
      starts_.push_back(rank);
    }
    order_[rank] = entry;
    places_[entry] = std::ssize(distinct_) - 1;
  }
  starts_.push_back(count);
}

}  // namespace congru
