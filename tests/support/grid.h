#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <vector>

#include "ops/dense.h"

namespace congru::test {

// A plain float64 matrix on the host, for the loops that devices are held against.
struct Grid {
  Grid() = default;
  Grid(Index row_count, Index col_count, double value = 0)
      : rows(row_count), cols(col_count), values(rows * cols, value) {}

  double& operator()(Index row, Index col) { return values.at(row * cols + col); }
  double operator()(Index row, Index col) const { return values.at(row * cols + col); }

  Index rows = 0;
  Index cols = 0;
  std::vector<double> values;
};

class Random {
 public:
  explicit Random(unsigned seed = 1) : engine_(seed) {}

  // Values that a float holds exactly.
  Grid grid(Index rows, Index cols, float bound = 1);
  std::vector<Index> ids(Index count, Index below);
  Index below(Index limit) { return std::uniform_int_distribution<Index>(0, limit - 1)(engine_); }

 private:
  std::mt19937 engine_;
};

Dense put(Device& device, const Grid& grid);
// Full of NaN, so that a result which is read first, or never written, shows.
Dense poisoned(Device& device, Index rows, Index cols);
Grid get(Device& device, ConstMatrix values);
inline Grid get(const Dense& values) { return get(values.device(), values.view()); }

// Within `tolerance` times the largest expected magnitude, or times 1 if that is more.
testing::AssertionResult close(const Grid& actual, const Grid& expected, double tolerance = 1e-5);

// The gradient of `loss` in `input`, which it reads, by central differences.
Grid finite_differences(Grid& input, const std::function<double()>& loss);

}  // namespace congru::test
