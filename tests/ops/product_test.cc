#include <array>

#include "ops/devices.h"
#include "ops/linear.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Products);

Grid transposed(const Grid& grid) {
  Grid result(grid.cols, grid.rows);
  for (Index i = 0; i < grid.rows; ++i) {
    for (Index j = 0; j < grid.cols; ++j) result(j, i) = grid(i, j);
  }
  return result;
}

Grid plus_product(Grid sum, const Grid& left, const Grid& right) {
  for (Index row = 0; row < sum.rows; ++row) {
    for (Index k = 0; k < left.cols; ++k) {
      for (Index col = 0; col < sum.cols; ++col) sum(row, col) += left(row, k) * right(k, col);
    }
  }
  return sum;
}

Grid repeated(const Grid& row, Index rows) {
  return plus_product(Grid(rows, row.cols), Grid(rows, 1, 1), row);
}

// Rows, columns and depth: empty ones, every size of tile, and more than one block each way.
constexpr std::array<std::array<Index, 3>, 14> kSizes{{{0, 5, 3},
                                                       {5, 0, 3},
                                                       {4, 5, 0},
                                                       {1, 1, 1},
                                                       {2, 7, 3},
                                                       {3, 8, 5},
                                                       {4, 9, 16},
                                                       {5, 17, 33},
                                                       {6, 32, 64},
                                                       {13, 33, 7},
                                                       {53, 47, 385},
                                                       {151, 21, 130},
                                                       {7, 611, 300},
                                                       {20, 25, 1201}}};

TEST_P(Products, MatchPlainLoopsInEveryOrientation) {
  Random random;
  for (const auto [rows, cols, depth] : kSizes) {
    const Grid left = random.grid(rows, depth);
    const Grid right = random.grid(depth, cols);
    const Grid before = random.grid(rows, cols);
    const Grid expected = plus_product(before, left, right);
    for (const int orientation : {0, 1, 2, 3}) {
      const bool flip_left = orientation % 2 == 1;
      const bool flip_right = orientation >= 2;
      const Dense stored_left = put(device(), flip_left ? transposed(left) : left);
      const Dense stored_right = put(device(), flip_right ? transposed(right) : right);
      Dense out = put(device(), before);
      device().multiply(
          {stored_left.view(), flip_left, stored_right.view(), flip_right, out.view(), Write::kAdd});
      EXPECT_TRUE(close(get(out), expected))
          << rows << " x " << cols << " x " << depth << ", " << orientation;
    }
  }
}

TEST_P(Products, OfViewsLeaveTheirSurroundingsAlone) {
  Random random;
  const Dense left = put(device(), random.grid(9, 30));
  const Dense right = put(device(), random.grid(30, 40));
  Dense out = put(device(), Grid(9, 40, 7));
  const ConstMatrix left_part = left.view().col_range({3, 11});
  const ConstMatrix right_part = right.view().row_range({2, 11}).col_range({5, 19});
  device().multiply({.left = left_part, .right = right_part, .out = out.view().col_range({1, 19})});
  EXPECT_TRUE(close(get(device(), out.view().col_range({1, 19})),
                    plus_product(Grid(9, 19), get(device(), left_part), get(device(), right_part))));
  EXPECT_TRUE(close(get(device(), out.view().col_range({0, 1})), Grid(9, 1, 7), 0));
  EXPECT_TRUE(close(get(device(), out.view().col_range({20, 20})), Grid(9, 20, 7), 0));
}

TEST_P(Products, LinearLayerGoesForwardAndBackward) {
  Random random;
  for (const auto [rows, outputs, inputs] : kSizes) {
    SCOPED_TRACE(testing::Message() << rows << " x " << outputs << " x " << inputs);
    const Grid in = random.grid(rows, inputs);
    const Grid weight = random.grid(outputs, inputs);
    const Grid bias = random.grid(1, outputs);
    const Grid slope = random.grid(rows, outputs);
    const std::array given{put(device(), in), put(device(), weight), put(device(), bias),
                           put(device(), slope)};
    Dense out = poisoned(device(), rows, outputs);
    Dense in_gradient = poisoned(device(), rows, inputs);
    Dense weight_gradient = poisoned(device(), outputs, inputs);
    Dense bias_gradient = poisoned(device(), 1, outputs);

    linear_forward(device(), {given[1].view(), given[2].data()}, given[0].view(), out.view());
    linear_backward(device(), given[1].view(), given[3].view(), in_gradient.view(), Write::kAssign);
    linear_gradients(device(), given[0].view(), given[3].view(),
                     {weight_gradient.view(), bias_gradient.data()}, Write::kAssign);
    EXPECT_TRUE(close(get(out), plus_product(repeated(bias, rows), in, transposed(weight))));
    EXPECT_TRUE(close(get(in_gradient), plus_product(Grid(rows, inputs), slope, weight)));
    EXPECT_TRUE(close(get(weight_gradient), plus_product(Grid(outputs, inputs), transposed(slope), in)));
    EXPECT_TRUE(close(get(bias_gradient), plus_product(Grid(1, outputs), Grid(1, rows, 1), slope)));
  }
}

TEST(CpuProducts, HaveTheSameBitsOnAnyNumberOfThreads) {
  const auto product_on = [](int threads) {
    const auto cpu = open_cpu(threads);
    Random random;
    const Dense left = put(*cpu, random.grid(801, 203));
    const Dense right = put(*cpu, random.grid(801, 157));
    Dense out(*cpu, 203, 157);
    cpu->multiply({.left = left.view(), .left_transposed = true, .right = right.view(), .out = out.view()});
    return out.to_host();
  };
  for (const int threads : {2, 3, 7}) EXPECT_EQ(product_on(threads), product_on(1)) << threads;
}

}  // namespace
}  // namespace congru::test
