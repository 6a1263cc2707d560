#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/dense.h"
#include "ops/gpu.h"

// What the checks at start share.

namespace congru {

// The values of several matrices, on the host.
using CheckValues = std::vector<std::vector<float>>;

// Makes matrices of random values. Two of these make the same ones, on whatever devices.
class CheckMatrices {
 public:
  explicit CheckMatrices(Device& device) : device_(device) {}

  Matrix random(Index rows, Index cols, double lowest = -0.3, double spread = 0.6);
  Matrix zeros(Index rows, Index cols) { return matrices_.emplace_back(device_, rows, cols).view(); }
  // Of each matrix that it has made. A large one gives evenly spaced samples.
  CheckValues values() const;
  void zero_all();

 private:
  Device& device_;
  std::vector<Dense> matrices_;
  Index drawn_ = 0;
};

// Such as "gives 1.5 where the CPU gives 2". Nothing, if they agree as far as that precision can.
std::optional<std::string> disagreement(const CheckValues& actual, const CheckValues& on_cpu,
                                        Precision precision);

// `finding` is a whole clause.
Error failed_check(const std::string& finding);

}  // namespace congru
