#pragma once

#include "ops/elementwise.h"
#include "ops/optimizer.h"

// The arithmetic that all back ends share, for one float in a kernel.

namespace congru::cuda {

#define CONGRU_FORMULA __device__ inline

using Real = float;
CONGRU_FORMULA Real real(float value) { return value; }
CONGRU_FORMULA Real exp_of(Real x) { return expf(x); }
CONGRU_FORMULA Real sqrt_of(Real x) { return sqrtf(x); }
CONGRU_FORMULA Real where_positive(Real test, Real value) { return test <= 0 ? 0 : value; }

#include "ops/formulas-inl.h"

}  // namespace congru::cuda
