#pragma once

#include <cstdint>
#include <cstring>

#include "ops/random.h"

// Each block of a row is rounded to whole multiples, from -127 to 127, of one power of two: its scale. A
// value goes up or down at random, so that the mean error is zero. Rounding twice changes nothing more.

namespace congru {

constexpr Index kInt8Block = 64;
// In place of a scale's exponent. All of such a block becomes NaN.
constexpr std::uint32_t kNotFiniteExponent = 255;

// What the random numbers depend on, apart from a block's place.
struct Int8Rounding {
  std::uint32_t seed = 0;
  std::uint32_t parameter = 0;
  std::uint32_t hash_of_sum = 0;  // Of its step and its slices.
  Index first_block = 0;          // The number of each row's first block.
};

// An exponent here is as a float stores it, with 127 added.
CONGRU_HOST_DEVICE inline float power_of_two(std::uint32_t exponent) {
  const std::uint32_t bits = exponent << 23U | (exponent == kNotFiniteExponent ? 0x400000U : 0);
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Of the smallest scale that reaches all of the values.
CONGRU_HOST_DEVICE inline std::uint32_t int8_exponent(const float* values, Index count) {
  std::int32_t largest = 0;
  for (Index at = 0; at < count; ++at) {
    std::int32_t bits = 0;
    memcpy(&bits, values + at, sizeof bits);
    bits &= 0x7FFFFFFF;
    largest = bits > largest ? bits : largest;
  }
  if (largest >= 0x7F800000) return kNotFiniteExponent;
  // The sum carries into the exponent if the value is above 127/64 of its power of two.
  const std::uint32_t exponent = static_cast<std::uint32_t>(largest + 0x1FFFF) >> 23U;
  return exponent > 7 ? exponent - 6 : 1;
}

CONGRU_HOST_DEVICE inline void round_block_to_int8(const Int8Rounding& rounding, Index id, float* row,
                                                   Index cols, Index block) {
  float* const values = row + block * kInt8Block;
  const auto count = static_cast<std::uint32_t>(chunk(cols, block * kInt8Block, kInt8Block).count);
  const std::uint32_t exponent = int8_exponent(values, count);
  const float scale = power_of_two(exponent);
  if (exponent == kNotFiniteExponent) {
    for (std::uint32_t at = 0; at < count; ++at) values[at] = scale;
    return;
  }
  const float inverse = power_of_two(254 - exponent);
  const RandomBits bits = random_bits(
      rounding.seed, RandomUse::kRounding, rounding.parameter,
      {{low_word(id), high_word(id), low_word(rounding.first_block + block), rounding.hash_of_sum}});
  // A random start and a random stride give each value a uniform number, and any two nearly independent ones.
  std::uint32_t random = bits[0];
  const std::uint32_t stride = bits[1];
  for (std::uint32_t at = 0; at < count; ++at, random += stride) {
    const float fraction = (static_cast<float>(static_cast<std::int32_t>(random >> 17U)) + 0.5F) * 0x1p-15F;
    // The cast rounds down, since 128 makes the number positive.
    values[at] =
        static_cast<float>(static_cast<std::int32_t>(values[at] * inverse + 128 + fraction) - 128) * scale;
  }
}

}  // namespace congru
