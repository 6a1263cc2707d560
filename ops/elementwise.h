#pragma once

#include <array>
#include <cstdint>

#include "ops/matrix.h"

namespace congru {

// A function of up to three numbers, named in the order in which it takes them.
enum class Formula : std::uint8_t {
  kSame,          // x
  kTanh,          // x
  kTanhGradient,  // The gradient of tanh's result, and that result.
  kRelu,          // x
  kReluGradient,  // Likewise.
  kGated,         // x and a gate: x * sigmoid(gate).
  kGateGradient,  // The gradient of that result, the gate and x.
};

// out = factor * formula(in...), or +=, for matrices of one shape. An input may be `out`.
struct Elementwise {
  Formula formula = Formula::kSame;
  std::array<ConstMatrix, 3> in;  // Those that the formula does not take may be absent.
  Matrix out;
  Write write = Write::kAssign;
  float factor = 1;

  // With the first input in place of the absent ones, so that a loop can read all three.
  constexpr Elementwise with_all_inputs() const {
    Elementwise whole = *this;
    for (ConstMatrix& one : whole.in) one = one.empty() ? in[0] : one;
    return whole;
  }
};

}  // namespace congru
