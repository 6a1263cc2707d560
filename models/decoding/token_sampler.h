#pragma once

#include <memory>
#include <span>
#include <vector>

#include "models/line_predictor.h"
#include "ops/devices.h"

namespace congru {

// Draws a text's next token from its logits, by the options' temperature and top.
class TokenSampler {
 public:
  struct Drawn {
    Index id = 0;
    double log_probability = 0;  // Under the softmax of all logits, whatever the options.
  };

  // `fraction` is a random number from 0 to below 1.
  Drawn draw(std::span<const float> logits, const LineOptions& options, double fraction);

 private:
  void take_softmax();
  Index place_at(double fraction) const;

  std::unique_ptr<Device> host_ = open_cpu(1);
  std::vector<Index> choices_;
  std::vector<float> weights_;
};

}  // namespace congru
