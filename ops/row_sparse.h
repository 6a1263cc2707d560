#pragma once

#include <vector>

#include "ops/dense.h"
#include "ops/row_index.h"

namespace congru {

// A matrix that is zero but for some listed rows. Ids may be unsorted and repeated; repeats add up.
class RowSparse {
 public:
  // With 0 rows, any id is one.
  RowSparse(Device& device, Index rows, Index cols);

  Device& device() const { return values_.device(); }
  Index rows() const { return rows_; }
  Index cols() const { return values_.cols(); }
  Ids ids() const { return ids_; }
  // One row for each id.
  ConstMatrix values() const { return values_.view(); }
  Matrix values() { return values_.view(); }

  // For a message that shares the values' memory, which `clear` then leaves to it.
  const Dense& owner() const { return values_; }

  void clear();
  // Makes room for this many ids.
  void reserve(Index count);
  std::size_t room() const { return ids_.capacity(); }
  // Lists more rows, and returns where their values go.
  Matrix append(Ids ids);
  // Becomes the sum of `values`, which has a row for each id of `index`. The result is merged.
  void assign(const RowIndex& index, ConstMatrix values);
  // Makes the ids distinct and ascending. Repeats are added in the order in which they were listed.
  void merge();
  // For a sum over slices that counts them: how many have listed each id. Otherwise it is empty.
  std::vector<Index>& counts() { return counts_; }
  Ids counts() const { return counts_; }

 private:
  Index rows_;
  std::vector<Index> ids_;
  Dense values_;
  RowIndex index_;
  std::vector<Index> counts_;
  Dense spare_;
};

}  // namespace congru
