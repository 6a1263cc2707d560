#pragma once

#include "ops/matrix.h"

namespace congru {

// On the host: out[s] = the sum of factors[j] * in[rows[j]], for j rising from starts[s] to below
// starts[s + 1].
struct RowSums {
  ConstMatrix in;
  Ids rows;
  Ids starts;
  const float* factors = nullptr;  // Without them, all are 1.
  Matrix out;
  Write write = Write::kAssign;
};

}  // namespace congru
