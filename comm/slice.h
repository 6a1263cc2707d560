#pragma once

#include <cstdint>
#include <string_view>

#include "ops/matrix.h"

namespace congru {

enum class Split : std::uint8_t { kTrain, kValid, kTest };

constexpr std::string_view name_of(Split split) {
  return split == Split::kTrain ? "train" : split == Split::kValid ? "valid" : "test";
}

// A unit of a worker's work, whose data is a pure function of the job and this. It uses the weights as they
// are before `step`, counted from 1. Only slices of the training split go backward.
struct Slice {
  Split split = Split::kTrain;
  Index step = 1;
  Index index = 0;

  bool operator==(const Slice&) const = default;
};

// A sum of losses.
struct Score {
  double loss = 0;
  Index tokens = 0;

  double mean() const { return loss / static_cast<double>(tokens); }
  Score& operator+=(const Score& other) {
    loss += other.loss;
    tokens += other.tokens;
    return *this;
  }
};

}  // namespace congru
