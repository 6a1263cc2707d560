#include <algorithm>

#include "ops/devices.h"
#include "ops/dropout_formula.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Dropouts);

constexpr Index kSteps = 20;
constexpr Index kFeatures = 603;
constexpr Dropout kDropout{.rate = 0.25F, .seed = 5, .site = 1, .step = 9, .lanes = {0, 10}};

Grid mask_of(Device& device, const Dropout& dropout) {
  Dense values = put(device, Grid(kSteps * dropout.lanes.count, kFeatures, 3));
  device.dropout(dropout, values.view(), values.view());
  return get(values);
}

TEST_P(Dropouts, DropTheirShareAndScaleTheRest) {
  const std::vector<double> values = mask_of(device(), kDropout).values;
  const auto dropped = std::ranges::count(values, 0.0);
  EXPECT_EQ(dropped + std::ranges::count(values, 4.0), std::ssize(values));
  EXPECT_NEAR(static_cast<double>(dropped) / static_cast<double>(values.size()), 0.25, 0.01);
}

TEST_P(Dropouts, MaskDoesNotDependOnSlicesOrDevice) {
  const Grid whole = mask_of(*open_cpu(1), kDropout);
  Dropout slice = kDropout;
  slice.lanes = {3, 4};
  Grid expected(kSteps * 4, kFeatures);
  for (Index at = 0; at < expected.rows * kFeatures; ++at) {
    const Index row = at / kFeatures;
    expected.values[at] = whole(row / 4 * 10 + 3 + row % 4, at % kFeatures);
  }
  EXPECT_TRUE(close(mask_of(device(), slice), expected, 0));
}

TEST_P(Dropouts, MaskIsThatOfTheFormula) {
  std::vector<float> expected(kSteps * kDropout.lanes.count * kFeatures, 3);
  const Matrix view{expected.data(), kSteps * kDropout.lanes.count, kFeatures};
  for (Index row = 0; row < view.rows; ++row) {
    for (int col = 0; col < kFeatures; ++col)
      view.row(row)[col] *=
          dropout_factor(kDropout, dropout_bits(kDropout, row, col / kDropoutGroup), col % kDropoutGroup);
  }
  EXPECT_TRUE(std::ranges::equal(mask_of(device(), kDropout).values, expected));
}

TEST_P(Dropouts, SeedSiteAndStepEachChangeTheMask) {
  for (int change = 0; change < 3; ++change) {
    Dropout other = kDropout;
    other.seed += change == 0 ? 1 : 0;
    other.site += change == 1 ? 1 : 0;
    other.step += change == 2 ? 1 : 0;
    EXPECT_NE(mask_of(device(), other).values, mask_of(device(), kDropout).values) << change;
  }
}

}  // namespace
}  // namespace congru::test
