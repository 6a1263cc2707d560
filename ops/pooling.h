#pragma once

#include <cstdint>

#include "ops/matrix.h"

namespace congru {

enum class Pool : std::uint8_t { kMax, kMean };

// Each feature's largest or mean value over a lane's real time steps.
struct Pooling {
  Pool kind = Pool::kMax;
  Ids lengths;           // At least 1 each.
  ConstMatrix sequence;  // [steps * lanes, features], time-major.
  Matrix pooled;         // [lanes, features]
};

}  // namespace congru
