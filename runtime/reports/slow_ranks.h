#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace congru {

// Notices a rank that takes much longer over its slices than the others do.
class SlowRanks {
 public:
  // See StepReport::slice_seconds. It returns a line for the user, unless that would name the same rank
  // again.
  std::optional<std::string> add(const std::vector<double>& slice_seconds);

 private:
  std::vector<std::deque<double>> latest_;  // By rank.
  std::optional<Index> named_;
};

}  // namespace congru
