#include "ops/row_index.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace congru {

void RowIndex::build(Ids ids) {
  const Index count = std::ssize(ids);
  if (ids.size() >= ids_.capacity()) {
    // With room to spare, since the length of a list of merged rows differs from step to step.
    for (auto* list : {&ids_, &distinct_, &places_, &order_, &starts_}) list->reserve(2 * count + 1);
    sorted_.reserve(2 * count);
  }
  ids_.assign(ids.begin(), ids.end());
  // Ids that ascend already are common, and would spend most of their time below.
  if (std::ranges::adjacent_find(ids, std::greater_equal{}) == ids.end()) {
    distinct_ = ids_;
    starts_.resize(count + 1);
    std::iota(starts_.begin(), starts_.end(), 0);
    for (auto* list : {&places_, &order_}) list->assign(starts_.begin(), starts_.end() - 1);
    return;
  }
  sorted_.resize(count);
  for (Index entry = 0; entry < count; ++entry) sorted_[entry] = {ids[entry], entry};
  std::sort(sorted_.begin(), sorted_.end());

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
