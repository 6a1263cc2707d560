#pragma once

#include <Random123/philox.h>

#include <cstdint>

#include "ops/matrix.h"

// Random numbers are a pure function of what they are for, so any task can draw any of them, on any device.

namespace congru {

enum class RandomUse : std::uint32_t {
  kWeights,
  kDropout,
  kNegatives,
  kPrediction,
  kShuffle,
  kRowOfAnyId,
  kRounding,
  kRowByDistribution
};

using RandomBits = r123::Philox4x32::ctr_type;
using RandomKey = r123::Philox4x32::key_type;

// `site` tells apart the places with one use, such as two parameters. It is below 2^24.
CONGRU_HOST_DEVICE inline RandomKey random_key(std::uint32_t seed, RandomUse use, std::uint32_t site) {
  return {{seed, static_cast<std::uint32_t>(use) << 24U | site}};
}

CONGRU_HOST_DEVICE inline RandomBits random_bits(std::uint32_t seed, RandomUse use, std::uint32_t site,
                                                 RandomBits counter) {
  return r123::Philox4x32{}(counter, random_key(seed, use, site));
}

constexpr std::uint32_t low_word(Index value) { return static_cast<std::uint32_t>(value); }
constexpr std::uint32_t high_word(Index value) { return static_cast<std::uint32_t>(value >> 32); }

// In [-1, 1).
constexpr float signed_fraction(std::uint32_t bits) { return static_cast<float>(bits >> 8U) * 0x1p-23F - 1; }

// In [0, 1), with 53 random bits.
inline double random_fraction(std::uint32_t seed, RandomUse use, Index major, Index minor) {
  const RandomBits bits =
      random_bits(seed, use, 0, {{low_word(minor), high_word(minor), low_word(major), high_word(major)}});
  return static_cast<double>((std::uint64_t{bits[0]} << 32U | bits[1]) >> 11U) * 0x1p-53;
}

}  // namespace congru
