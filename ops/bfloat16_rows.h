#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/index.h"
#include "ops/bfloat16.h"

// Values in bfloat16 on the host, two bytes each and at any alignment.

namespace congru {

constexpr Index kBfloat16Bytes = 2;

inline std::uint16_t bits_of_bfloat16(float value) {
  return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(nearest_bfloat16(value)) >> 16U);
}

// To the nearest. `packed` may be the values' own memory.
inline void pack_bfloat16(std::span<const float> values, void* packed) {
  std::array<std::uint16_t, 64> halves{};
  for (std::size_t first = 0; first < values.size(); first += halves.size()) {
    const auto part = values.subspan(first, std::min(halves.size(), values.size() - first));
    std::ranges::transform(part, halves.begin(), [](float value) { return bits_of_bfloat16(value); });
    std::memcpy(static_cast<std::byte*>(packed) + first * kBfloat16Bytes, halves.data(),
                part.size() * kBfloat16Bytes);
  }
}

inline void unpack_bfloat16(const void* packed, std::span<float> values) {
  for (std::size_t at = 0; at < values.size(); ++at) {
    std::uint16_t half = 0;
    std::memcpy(&half, static_cast<const std::byte*>(packed) + at * sizeof half, sizeof half);
    values[at] = std::bit_cast<float>(std::uint32_t{half} << 16U);
  }
}

}  // namespace congru
