#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

namespace congru {

using Index = std::int64_t;

// Row numbers, always in host memory.
using Ids = std::span<const Index>;

constexpr Index kFloatBytes = sizeof(float);

constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }

struct Range {
  Index first = 0;
  Index count = 0;

  constexpr Index end() const { return first + count; }
  constexpr bool operator==(const Range&) const = default;
};

// One of `parts` consecutive ranges that cover `total` and differ in length by at most one.
constexpr Range share(Index total, Index parts, Index part) {
  const Index first = total * part / parts;
  return {first, total * (part + 1) / parts - first};
}

// At most `limit` of the `total`, from `first` on.
constexpr Range chunk(Index total, Index first, Index limit) {
  return {first, total - first < limit ? total - first : limit};
}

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

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace congru
