#include "data/batches/negatives.h"

#include <algorithm>
#include <cmath>

#include "ops/random.h"

namespace congru {

Negatives::Negatives(std::span<const Index> counts, Index seed) : seed_(seed) {
  below_.reserve(counts.size() + 1);
  below_.push_back(0);
  for (const Index count : counts) {
    // Square roots round alike in every C library, which pow does not.
    const double root = std::sqrt(static_cast<double>(count));
    below_.push_back(below_.back() + root * std::sqrt(root));
  }
}

Index Negatives::draw(Index step, Index number) const {
  const double point = random_fraction(low_word(seed_), RandomUse::kNegatives, step, number) * below_.back();
  return std::upper_bound(below_.begin(), below_.end() - 1, point) - below_.begin() - 1;
}

float Negatives::log_chance(Index id) const {
  return static_cast<float>(std::log((below_[id + 1] - below_[id]) / below_.back()));
}

}  // namespace congru
