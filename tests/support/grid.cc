#include "tests/support/grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace congru::test {

Grid Random::grid(Index rows, Index cols, float bound) {
  Grid grid(rows, cols);
  for (double& value : grid.values) value = std::uniform_real_distribution<float>(-bound, bound)(engine_);
  return grid;
}

std::vector<Index> Random::ids(Index count, Index below_this) {
  std::vector<Index> ids(count);
  for (Index& id : ids) id = below(below_this);
  return ids;
}

Dense put(Device& device, const Grid& grid) {
  Dense dense(device, grid.rows, grid.cols);
  dense.upload(std::vector<float>(grid.values.begin(), grid.values.end()));
  return dense;
}

Dense poisoned(Device& device, Index rows, Index cols) {
  return put(device, Grid(rows, cols, std::numeric_limits<double>::quiet_NaN()));
}

Grid get(Device& device, ConstMatrix values) {
  Dense packed(device, values.rows, values.cols);
  device.copy(values, packed.view(), Write::kAssign);
  Grid grid(values.rows, values.cols);
  std::ranges::copy(packed.to_host(), grid.values.begin());
  return grid;
}

testing::AssertionResult close(const Grid& actual, const Grid& expected, double tolerance) {
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    return testing::AssertionFailure() << "the shape is " << actual.rows << " x " << actual.cols << ", not "
                                       << expected.rows << " x " << expected.cols;
  }
  double scale = 1;
  for (const double value : expected.values) scale = std::max(scale, std::abs(value));
  for (Index at = 0; at < std::ssize(actual.values); ++at) {
    if (!(std::abs(actual.values[at] - expected.values[at]) <= tolerance * scale)) {
      return testing::AssertionFailure() << "(" << at / actual.cols << ", " << at % actual.cols << ") is "
                                         << actual.values[at] << ", not " << expected.values[at];
    }
  }
  return testing::AssertionSuccess();
}

Grid finite_differences(Grid& input, const std::function<double()>& loss) {
  constexpr double kStep = 1e-5;
  Grid gradient(input.rows, input.cols);
  for (std::size_t at = 0; at < input.values.size(); ++at) {
    const double original = input.values[at];
    input.values[at] = original + kStep;
    const double above = loss();
    input.values[at] = original - kStep;
    gradient.values[at] = (above - loss()) / (2 * kStep);
    input.values[at] = original;
  }
  return gradient;
}

}  // namespace congru::test
