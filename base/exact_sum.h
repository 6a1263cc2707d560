#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace congru {

// A sum of up to 2^33 floats that are not negative. Nothing is rounded until it is read, so the result does
// not depend on the order or the grouping of the terms.
struct ExactSum {
  // Entry i is a whole number of 2^(8i - 150).
  std::array<std::uint64_t, 32> multiples{};
  float not_finite = 0;  // The sum of the terms that are infinite or NaN.

  void add(std::span<const float> terms) {
    for (const float term : terms) {
      const auto bits = std::bit_cast<std::uint32_t>(term);
      const std::uint32_t exponent = bits >> 23U & 0xFFU;
      const std::uint64_t digits = exponent == 0 ? (bits & 0x7FFFFFU) << 1U : (bits & 0x7FFFFFU) | 0x800000U;
      multiples[exponent / 8] += digits << exponent % 8;
      if (exponent == 0xFFU) not_finite += term;
    }
  }
  void operator+=(const ExactSum& more) {
    for (std::size_t at = 0; at < multiples.size(); ++at) multiples[at] += more.multiples[at];
    not_finite += more.not_finite;
  }
  double value() const {
    double sum = not_finite;
    for (int at = 0; at < std::ssize(multiples); ++at)
      sum += std::ldexp(static_cast<double>(multiples[at]), 8 * at - 150);
    return sum;
  }
};

}  // namespace congru
