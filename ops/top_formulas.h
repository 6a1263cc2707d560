#pragma once

#include <cmath>

#include "ops/matrix.h"

// A row's list of its highest logits, best first, as Device::fold_top keeps it on every back end.

namespace congru {

// The floats of one entry. A class takes two, since one holds whole numbers only up to 2^24.
enum TopColumn { kTopLogit, kTopClassHigh, kTopClassLow, kTopColumns };
constexpr Index kTopClassBase = 1 << 16;

CONGRU_HOST_DEVICE inline void clear_top(float* top, Index entries) {
  for (Index at = 0; at < entries * kTopColumns; ++at)
    top[at] = at % kTopColumns == kTopLogit ? -INFINITY : 0;
}

CONGRU_HOST_DEVICE inline float lowest_in_top(const float* top, Index entries) {
  return top[(entries - 1) * kTopColumns + kTopLogit];
}

// The logit must be above the lowest. It goes after its equals.
CONGRU_HOST_DEVICE inline void insert_in_top(float* top, Index entries, float logit, Index id) {
  float* entry = top + (entries - 1) * kTopColumns;
  for (; entry != top && logit > (entry - kTopColumns)[kTopLogit]; entry -= kTopColumns) {
    for (int column = 0; column < kTopColumns; ++column) entry[column] = entry[column - kTopColumns];
  }
  const Index high = id / kTopClassBase;
  entry[kTopLogit] = logit;
  entry[kTopClassHigh] = static_cast<float>(high);
  entry[kTopClassLow] = static_cast<float>(id % kTopClassBase);
}

inline Index class_in_top(const float* entry) {
  return static_cast<Index>(entry[kTopClassHigh]) * kTopClassBase + static_cast<Index>(entry[kTopClassLow]);
}

}  // namespace congru
