#include "ops/row_sparse.h"

#include "base/error.h"

namespace congru {

RowSparse::RowSparse(Device& device, Index rows, Index cols)
    : rows_(rows), values_(device, 0, cols), spare_(device, 0, cols) {}

void RowSparse::clear() {
  ids_.clear();
  counts_.clear();
  values_.resize(0, cols());
  values_.abandon_if_shared();
}

void RowSparse::reserve(Index count) {
  ids_.reserve(count);
  values_.reserve(count * cols());
}

Matrix RowSparse::append(Ids ids) {
  for (const Index id : rows_ == 0 || all_below(ids, rows_) ? Ids{} : ids) {
    if (id < 0 || id >= rows_) throw Error("row {} is outside a table of {} rows", id, rows_);
  }
  const Range added{std::ssize(ids_), std::ssize(ids)};
  // The count differs from step to step, so leave room for the next ones.
  if (added.end() > static_cast<Index>(ids_.capacity())) reserve(2 * added.end());
  ids_.insert(ids_.end(), ids.begin(), ids.end());
  return values_.resize(added.end(), cols()).row_range(added);
}

void RowSparse::assign(const RowIndex& index, ConstMatrix values) {
  expect(values.rows == std::ssize(index.ids()) && values.cols == cols(), "a row of values for each id");
  clear();
  reserve(values.rows);
  device().merge_rows(values, index.order(), index.starts(), append(index.distinct()));
}

void RowSparse::merge() {
  if (ascend(ids_)) return;
  index_.build(ids_);
  spare_.reserve(static_cast<Index>(ids_.capacity()) * cols());
  std::swap(values_, spare_);
  assign(index_, spare_.view());
}

}  // namespace congru
