#pragma once

#include <cfloat>

#include "ops/loss_formulas.h"

namespace congru::cuda {

// A logit with no share in the softmax. It is finite, so that differences from it are never NaN.
constexpr float kExcluded = -FLT_MAX;

__device__ inline float probability(float logit, Normalizer all) {
  return expf(logit - all.largest) / all.sum;
}

}  // namespace congru::cuda
