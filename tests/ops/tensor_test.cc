#include "ops/tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Tensors);

constexpr Index kTensorRows = 9;
constexpr Index kTensorCols = 11;

// A tensor, and its value as a plain matrix.
struct Sample {
  DenseOrRows tensor;
  Grid value;
};

Sample sparse_sample(Device& device, Random& random, const std::vector<Index>& ids) {
  const Grid rows = random.grid(std::ssize(ids), kTensorCols);
  RowSparse sparse(device, kTensorRows, kTensorCols);
  device.copy(put(device, rows).view(), sparse.append(ids), Write::kAssign);
  Grid value(kTensorRows, kTensorCols);
  for (Index at = 0; at < rows.rows * kTensorCols; ++at)
    value(ids[at / kTensorCols], at % kTensorCols) += rows.values[at];
  return {std::move(sparse), value};
}

constexpr int kKinds = 4;

// Dense, empty, sorted, and unsorted with repeats.
Sample sample(Device& device, Random& random, int kind) {
  if (kind == 1) return sparse_sample(device, random, {});
  if (kind == 2) return sparse_sample(device, random, {0, 3, 8});
  if (kind == 3) return sparse_sample(device, random, {8, 2, 8, 3, 2, 8});
  const Grid value = random.grid(kTensorRows, kTensorCols);
  return {put(device, value), value};
}

Grid value_of(Device& device, DenseOrRows& tensor) {
  DenseOrRows dense = Dense(device, kTensorRows, kTensorCols);
  add(dense, tensor);
  return get(std::get<Dense>(dense));
}

TEST_P(Tensors, SumInEveryMixOfStorage) {
  Random random;
  for (int mix = 0; mix < kKinds * kKinds; ++mix) {
    Sample sum = sample(device(), random, mix / kKinds);
    Sample term = sample(device(), random, mix % kKinds);
    add(sum.tensor, term.tensor);
    std::ranges::transform(sum.value.values, term.value.values, sum.value.values.begin(), std::plus{});
    EXPECT_EQ(std::holds_alternative<RowSparse>(sum.tensor), mix / kKinds > 0 && mix % kKinds > 0) << mix;
    EXPECT_TRUE(close(value_of(device(), sum.tensor), sum.value)) << mix;
    EXPECT_TRUE(close(value_of(device(), term.tensor), term.value)) << mix;
  }
}

TEST_P(Tensors, NormMergesRepeatedRowsFirst) {
  Random random;
  for (int kind = 0; kind < kKinds; ++kind) {
    Sample tested = sample(device(), random, kind);
    const std::vector<double>& values = tested.value.values;
    EXPECT_NEAR(sum_of_squares(tested.tensor),
                std::inner_product(values.begin(), values.end(), values.begin(), 0.0), 1e-4)
        << kind;
  }
}

TEST_P(Tensors, RepeatsAreAddedInTheOrderListed) {
  RowSparse sparse(device(), 5, 1);
  const std::vector<float> values{1e8F, 3, 1, -1e8F, 1};
  device().upload(std::as_bytes(std::span(values)), sparse.append(std::vector<Index>{4, 1, 4, 4, 4}).data);
  sparse.merge();
  EXPECT_TRUE(std::ranges::equal(sparse.ids(), std::vector<Index>{1, 4}));
  EXPECT_EQ(get(device(), sparse.values()).values, (std::vector<double>{3, 1}));
}

TEST_P(Tensors, RoundToTheNearestBfloat16WithTiesToEven) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  Dense values(device(), 1, 6);
  values.upload(
      std::vector{0x1.01p0F, 0x1.03p0F, -0x1.0102p0F, 0x1.00fep-9F, kLargest, std::nanf("0x3fffff")});
  device().round_to_bfloat16(values.view());
  std::vector<float> rounded = values.to_host();
  EXPECT_TRUE(std::isnan(rounded.back()));
  rounded.pop_back();
  EXPECT_EQ(rounded,
            (std::vector{1.0F, 0x1.04p0F, -0x1.02p0F, 0x1p-9F, std::numeric_limits<float>::infinity()}));
}

TEST_P(Tensors, WrongShapesAndRowsAreErrors) {
  DenseOrRows sparse = RowSparse(device(), 4, 2);
  DenseOrRows dense = Dense(device(), 4, 3);
  EXPECT_THROW(add(dense, sparse), Error);
  EXPECT_THROW(std::get<RowSparse>(sparse).append(std::vector<Index>{4}), Error);
  EXPECT_THROW(std::get<RowSparse>(sparse).append(std::vector<Index>{-1}), Error);
}

TEST_P(Tensors, EmbeddingGathersRowsAndMergesTheirGradients) {
  Random random;
  const Grid table = random.grid(50, 70);
  const std::vector<Index> ids = random.ids(900, table.rows);
  const Grid slope = random.grid(900, table.cols);
  Grid rows(slope.rows, table.cols);
  Grid gradient(table.rows, table.cols);
  for (Index at = 0; at < rows.rows * rows.cols; ++at) {
    rows.values[at] = table(ids[at / table.cols], at % table.cols);
    gradient(ids[at / table.cols], at % table.cols) += slope.values[at];
  }

  Dense out = poisoned(device(), rows.rows, rows.cols);
  device().gather_rows(put(device(), table).view(), ids, out.view());
  EXPECT_TRUE(close(get(out), rows, 0));

  RowIndex index;
  index.build(ids);
  RowSparse merged(device(), table.rows, table.cols);
  merged.assign(index, put(device(), slope).view());
  Dense scattered = poisoned(device(), table.rows, table.cols);
  ASSERT_EQ(std::ssize(merged.ids()), table.rows);
  device().scatter_rows(merged.values(), merged.ids(), scattered.view(), Write::kAssign);
  EXPECT_TRUE(close(get(scattered), gradient));
}

TEST_P(Tensors, StartAsZerosAndKeepTheirValuesWhenTheyGrow) {
  Dense dense = put(device(), Grid(2, 3, 5));
  dense.resize(4, 3);
  EXPECT_TRUE(close(get(device(), dense.view().row_range({0, 2})), Grid(2, 3, 5), 0));
  EXPECT_TRUE(close(get(device(), dense.view().row_range({2, 2})), Grid(2, 3), 0));
}

TEST_P(Tensors, CrossToTheDeviceAndBackInMoreThanOneStagingBuffer) {
  std::vector<float> values(10'000'001);
  std::iota(values.begin(), values.end(), 0.0F);
  Dense dense(device(), 1, std::ssize(values));
  dense.upload(values);
  EXPECT_TRUE(dense.to_host() == values);
}

}  // namespace
}  // namespace congru::test
