#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "ops/matrix.h"

namespace congru {

inline bool ascend(Ids ids) {
  return std::adjacent_find(ids.begin(), ids.end(), std::greater_equal{}) == ids.end();
}

// Groups a list of row ids, which may be unsorted and repeated, by row. Rebuilding it for a list that is no
// longer than an earlier one allocates nothing.
class RowIndex {
 public:
  void build(Ids ids);

  // The list itself.
  Ids ids() const { return ids_; }
  // Its rows, each once, ascending.
  Ids distinct() const { return distinct_; }
  // For each entry of the list, its place in `distinct`.
  Ids places() const { return places_; }
  // The arguments of Device::merge_rows that add the entries of each row in the order of the list.
  Ids order() const { return order_; }
  Ids starts() const { return starts_; }

 private:
  void sort_by_id();

  std::vector<std::pair<Index, Index>> sorted_;
  std::vector<Index> ids_;
  std::vector<Index> distinct_;
  std::vector<Index> places_;
  std::vector<Index> order_;
  std::vector<Index> starts_{0};
};

}  // namespace congru
