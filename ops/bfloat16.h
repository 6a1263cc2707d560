#pragma once

#include <cstdint>
#include <cstring>

namespace congru {

// The nearest float whose low 16 bits are zero, ties to even. It works on the bits, so every device agrees.
CONGRU_HOST_DEVICE inline float nearest_bfloat16(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const bool not_a_number = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  bits = (not_a_number ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16U & 1U)) & 0xFFFF0000U;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

}  // namespace congru
