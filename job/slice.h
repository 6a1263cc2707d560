#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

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
  std::vector<double> tallies;  // Further sums of an evaluation, which only the model's kind can read.
  std::vector<Index> mistakes;  // Likewise a number for each wrong prediction. Checkpoints do not keep them.

  double tally(Index at) const { return at < std::ssize(tallies) ? tallies[at] : 0; }
  double mean() const { return loss / static_cast<double>(tokens); }
  Score& operator+=(const Score& other) {
    loss += other.loss;
    tokens += other.tokens;
    if (tallies.size() < other.tallies.size()) tallies.resize(other.tallies.size());
    for (std::size_t at = 0; at < other.tallies.size(); ++at) tallies[at] += other.tallies[at];
    mistakes.insert(mistakes.end(), other.mistakes.begin(), other.mistakes.end());
    return *this;
  }
};

}  // namespace congru
