#pragma once

#include <span>
#include <vector>

#include "ops/matrix.h"

namespace congru {

// Draws the classes of a sampled softmax, with replacement, each in proportion to its count^0.75.
class Negatives {
 public:
  Negatives(std::span<const Index> counts, Index seed);

  // The same for every slice of a step.
  Index draw(Index step, Index number) const;
  float log_chance(Index id) const;

 private:
  std::vector<double> below_;  // The weight of all lower ids, and last the total.
  Index seed_;
};

}  // namespace congru
