#pragma once

#include <span>
#include <vector>

#include "models/line_predictor.h"

namespace congru {

// Draws a text's next token from its logits, by the options' temperature and top.
class TokenSampler {
 public:
  // `fraction` is a random number from 0 to below 1.
  Index draw(std::span<const float> logits, const LineOptions& options, double fraction);

 private:
  std::vector<Index> choices_;
  std::vector<double> running_weights_;
};

// Of that class, under the softmax of the logits.
double log_probability(std::span<const float> logits, Index id);

}  // namespace congru
