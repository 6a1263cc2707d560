#pragma once

#include <algorithm>
#include <vector>

#include "data/batches/examples.h"
#include "ops/padding.h"

namespace congru {

// Sequences of different lengths. Their tokens are listed lane after lane, without padding.
struct Ragged {
  std::vector<Index> lengths;
  Index steps = 0;          // At least the longest.
  std::vector<Index> ids;   // With kUnknown for kUnseen.
  std::vector<Index> rows;  // Of each token in the padded, time-major form.

  // `tokens_of` gives the Tokens of each lane.
  void assign(Index count, Padding padding, const auto& tokens_of) {
    lengths.clear();
    ids.clear();
    rows.clear();
    steps = 0;
    for (Index lane = 0; lane < count; ++lane) {
      const Tokens tokens = tokens_of(lane);
      lengths.push_back(std::ssize(tokens));
      steps = std::max(steps, lengths.back());
      for (Index time = 0; time < lengths.back(); ++time) {
        ids.push_back(tokens[time] == kUnseen ? kUnknown : tokens[time]);
        rows.push_back(time * count + lane);
      }
    }
    steps = padded_steps(steps, padding);
  }
  Index lanes() const { return std::ssize(lengths); }
  Index padded_rows() const { return steps * lanes(); }
};

}  // namespace congru
