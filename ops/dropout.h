#pragma once

#include <cstdint>

#include "ops/matrix.h"

namespace congru {

// Names one mask over a [time * lanes, features] matrix. Lanes are numbered over the whole batch, so the
// mask does not depend on how the batch is sliced, and backward gets it by asking again.
struct Dropout {
  float rate = 0;
  std::uint32_t seed = 0;
  std::uint32_t site = 0;
  Index step = 0;
  Range lanes;
};

}  // namespace congru
