#pragma once

#include "base/index.h"

namespace congru {

constexpr Index kLineFloats = 16;  // In a cache line.

// Has the processor fetch a row on the host that will be read soon. Of a long row it takes only the start,
// since the processor then sees by itself where the reading goes.
inline void prefetch_row(const float* row, Index floats) {
  constexpr Index kMostFloats = 256;
  const Index last = (floats < kMostFloats ? floats : kMostFloats) - 1;
  for (Index at = 0; at < last; at += kLineFloats) __builtin_prefetch(row + at);
  if (last >= 0) __builtin_prefetch(row + last);
}

}  // namespace congru
