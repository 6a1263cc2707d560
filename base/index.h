#pragma once

#include <cstdint>
#include <span>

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

}  // namespace congru
