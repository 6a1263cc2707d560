#pragma once

#include <optional>

#include "comm/parameters.h"

namespace congru {

// One kind of model with its data. It computes a slice in stages, and never waits for weights.
class Model {
 public:
  virtual ~Model() = default;

  // Pulls what the first stage needs.
  virtual void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) = 0;
  // Runs one stage, once the last pull has arrived. It either finishes the slice or pulls again.
  virtual std::optional<Score> advance(Parameters& parameters) = 0;
};

}  // namespace congru
