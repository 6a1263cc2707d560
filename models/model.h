#pragma once

#include <optional>

#include "comm/client/parameters.h"

namespace congru {

// One kind of model with its data. It computes a slice in stages, and never waits for weights.
class Model {
 public:
  virtual ~Model() = default;

  // Pulls what the first stage needs.
  virtual void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) = 0;
  // After `begin`: hints at the rows of its `likely_next`.
  virtual void prefetch(Parameters& /*parameters*/) {}
  // Whether all that the next stage needs has arrived.
  virtual bool can_advance(const Parameters& parameters) const {
    return parameters.state() == PullState::kArrived;
  }
  // Runs one stage, which finishes the slice, pulls again, or stops at weights that are still on their way.
  virtual std::optional<Score> advance(Parameters& parameters) = 0;
};

}  // namespace congru
