#pragma once

#include <cmath>

#include "ops/matrix.h"

namespace congru {

// PyTorch's starting distance from zero for a layer with that many inputs.
inline float usual_bound(Index inputs) {
  return static_cast<float>(1 / std::sqrt(static_cast<double>(inputs)));
}

}  // namespace congru
