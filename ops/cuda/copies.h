#pragma once

#include <span>

#include "ops/matrix.h"

namespace congru::cuda {

class Queue;

// A row-major matrix of floats, or of bfloat16 values if it is narrow.
struct Values {
  Values() = default;
  Values(ConstMatrix floats)  // NOLINT(google-explicit-constructor): it is one kind of these.
      : data(floats.data), rows(floats.rows), cols(floats.cols), stride(floats.stride) {}
  Values(Matrix floats) : Values(ConstMatrix(floats)) {}  // NOLINT(google-explicit-constructor)
  Values(const void* contiguous, Index row_count, Index col_count, bool is_narrow)
      : data(contiguous), rows(row_count), cols(col_count), stride(col_count), narrow(is_narrow) {}

  Index bytes_each() const { return narrow ? 2 : kFloatBytes; }
  bool empty() const { return rows * cols == 0; }

  const void* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;
  bool narrow = false;
};

// Zeros fill `to` beyond the rows and columns of `from`. Only floats can be added to.
struct Copy {
  Values from;
  Values to;
  Write write = Write::kAssign;
};

// Whether neither writes what the other reads or writes.
bool are_independent(const Copy& one, const Copy& other);

// One launch for all, which must be independent.
void launch_copies(Queue& queue, std::span<const Copy> copies);

}  // namespace congru::cuda
