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

// Whether all ids are from 0 to below `count`. It has no branch, so that it becomes vector code.
inline bool all_below(Ids ids, Index count) {
  std::uint64_t signs = 0;
  for (const Index id : ids)
    signs |= static_cast<std::uint64_t>(id) | (static_cast<std::uint64_t>(count) - 1 - id);
  return static_cast<Index>(signs) >= 0;
}

// Groups a list of row ids, which may be unsorted and repeated, by row. Rebuilding it for a list that is no
// longer than an earlier one allocates nothing.
class RowIndex {
 public:
  void build(Ids ids);

  bool ids_ascend() const { return ascend_; }
  // The list itself.
  Ids ids() const { return ids_; }
  // Its rows, each once, ascending.
  Ids distinct() const { return ascend_ ? ids_ : distinct_; }
  // For each entry of the list, its place in `distinct`.
  Ids places() const { return ascend_ ? counting(0) : places_; }
  // The arguments of Device::merge_rows that add the entries of each row in the order of the list.
  Ids order() const { return ascend_ ? counting(0) : order_; }
  Ids starts() const { return ascend_ ? counting(1) : starts_; }

 private:
  // Fills `order_`.
  void sort_by_id();
  Ids counting(std::size_t more) const { return Ids(counting_).first(ids_.size() + more); }

  // Ids that ascend already are common, and need only `ids_` and `counting_`.
  bool ascend_ = true;
  std::vector<Index> counting_{0};  // 0, 1, 2 and so on.
  std::vector<Index> ids_;
  std::vector<Index> distinct_;
  std::vector<Index> places_;
  std::vector<Index> order_;
  std::vector<Index> starts_{0};
};

}  // namespace congru
