#pragma once

#include <type_traits>

#include "base/index.h"

namespace congru {

// A row-major view of memory on some device. It owns nothing; a default one stands for "absent".
template <class T>
struct MatrixView {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = cols;

  constexpr Index size() const { return rows * cols; }
  constexpr bool empty() const { return size() == 0; }
  constexpr bool contiguous() const { return stride == cols || rows <= 1; }
  constexpr T* row(Index index) const { return data + index * stride; }

  constexpr MatrixView row_range(Range range) const {
    return {data == nullptr ? nullptr : row(range.first), range.count, cols, stride};
  }
  constexpr MatrixView col_range(Range range) const {
    return {data == nullptr ? nullptr : data + range.first, rows, range.count, stride};
  }

  // One lane's rows of a time-major sequence.
  constexpr MatrixView lane(Index index, Index lanes) const {
    return {data == nullptr ? nullptr : row(index), rows / lanes, cols, stride * lanes};
  }

  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const T> && !std::is_const_v<T>>>
  constexpr operator MatrixView<Const>() const {  // NOLINT(google-explicit-constructor): as T* to const T*.

    return {data, rows, cols, stride};
  }
};

enum class Write : bool { kAssign, kAdd };

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace congru
