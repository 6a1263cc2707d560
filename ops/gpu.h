#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/matrix.h"

namespace congru {

// Of products and of the GRU. Weights, gradients and optimizer state are float32 in all three.
enum class Precision : std::uint8_t { kFp32, kTf32, kBf16 };

// A figure of 0 is not known.
struct Gpu {
  int ordinal = 0;
  std::string name;
  Index memory_bytes = 0;
  int architecture = 0;  // The compute capability, times ten.
};

// The ordinals of GPUs that are all linked to each other, in groups of two or more.
using NvlinkGroups = std::vector<std::vector<Index>>;

}  // namespace congru
