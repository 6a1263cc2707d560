#include "ops/row_index.h"

#include <algorithm>

namespace congru {

void RowIndex::build(Ids ids) {
  const Index count = std::ssize(ids);
  ids_.assign(ids.begin(), ids.end());
  sorted_.resize(count);
  for (Index entry = 0; entry < count; ++entry) sorted_[entry] = {ids[entry], entry};
  std::sort(sorted_.begin(), sorted_.end());

  places_.resize(count);
  order_.resize(count);
  distinct_.clear();
  distinct_.reserve(count);
  starts_.clear();
  starts_.reserve(count + 1);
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
