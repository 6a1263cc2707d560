#pragma once

#include "ops/dropout.h"
#include "ops/random.h"

namespace congru {

// One Philox block gives 16 bits to each of this many features.
constexpr Index kDropoutGroup = 8;

CONGRU_HOST_DEVICE inline RandomBits dropout_counter(const Dropout& dropout, Index row, Index group) {
  const Index time = row / dropout.lanes.count;
  const Index lane = dropout.lanes.first + row % dropout.lanes.count;
  return {{low_word(group), low_word(time), low_word(lane), low_word(dropout.step)}};
}

// A feature is kept if its 16 bits are at least this.
constexpr std::uint32_t dropout_threshold(const Dropout& dropout) {
  return static_cast<std::uint32_t>(dropout.rate * 65536.0F);
}
constexpr float dropout_gain(const Dropout& dropout) { return 1.0F / (1.0F - dropout.rate); }

CONGRU_HOST_DEVICE inline RandomBits dropout_bits(const Dropout& dropout, Index row, Index group) {
  return random_bits(dropout.seed, RandomUse::kDropout, dropout.site, dropout_counter(dropout, row, group));
}

// What the feature at that place in its group is multiplied by.
CONGRU_HOST_DEVICE inline float dropout_factor(const Dropout& dropout, const RandomBits& bits, int place) {
  const bool kept = (bits.v[place / 2] >> (place % 2 * 16) & 0xFFFFU) >= dropout_threshold(dropout);
  return dropout_gain(dropout) * static_cast<float>(kept);
}

}  // namespace congru
