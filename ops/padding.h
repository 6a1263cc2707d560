#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/index.h"

namespace congru {

// Ragged batches are padded to a few sizes on a GPU, so that their shapes repeat and its graphs can be
// replayed. Beyond 32 that adds less than a quarter. The sizes also suit cuBLAS's tensor-core kernels.
constexpr Index padded_size(Index size) {
  const auto quarter = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(size)) / 4);
  return round_up(size, size <= 4 ? 4 : std::max<Index>(8, quarter));
}

constexpr Index kMostGruSteps = 65535;  // In one call of cuDNN.

enum class Padding : bool { kToLongest, kToFewSizes };

constexpr Index padded_size(Index size, Padding padding) {
  return padding == Padding::kToFewSizes ? padded_size(size) : size;
}

constexpr Index padded_steps(Index steps, Padding padding) {
  return std::min(padded_size(steps, padding), std::max(steps, kMostGruSteps));
}

}  // namespace congru
