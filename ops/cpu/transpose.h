#pragma once

#include <cstring>

#include "base/index.h"

namespace congru::cpu {

using Quad = float __attribute__((vector_size(16)));

// Places 0 to 3 are those of `first`, and 4 to 7 those of `second`. Compilers make one instruction of it.
template <int... kPlaces>
[[gnu::always_inline]] inline Quad shuffle(Quad first, Quad second) {
  return Quad{(kPlaces < 4 ? first : second)[kPlaces % 4]...};
}

// Copies 4 by 4 words of 32 bits, with rows and columns exchanged.
template <class Word>
[[gnu::always_inline]] inline void transpose_four(const Word* from, Index from_stride, Word* to,
                                                  Index to_stride) {
  static_assert(4 * sizeof(Word) == sizeof(Quad));
  const auto row = [&](Index index) {
    Quad values;
    std::memcpy(&values, from + index * from_stride, sizeof values);
    return values;
  };
  const auto put = [&](Index index, Quad values) {
    std::memcpy(to + index * to_stride, &values, sizeof values);
  };
  const Quad low01 = shuffle<0, 4, 1, 5>(row(0), row(1));
  const Quad high01 = shuffle<2, 6, 3, 7>(row(0), row(1));
  const Quad low23 = shuffle<0, 4, 1, 5>(row(2), row(3));
  const Quad high23 = shuffle<2, 6, 3, 7>(row(2), row(3));
  put(0, shuffle<0, 1, 4, 5>(low01, low23));
  put(1, shuffle<2, 3, 6, 7>(low01, low23));
  put(2, shuffle<0, 1, 4, 5>(high01, high23));
  put(3, shuffle<2, 3, 6, 7>(high01, high23));
}

}  // namespace congru::cpu
