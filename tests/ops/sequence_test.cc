#include <algorithm>
#include <cmath>

#include "ops/attention.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Sequences);

double dot(const Grid& a, const Grid& b) {
  double sum = 0;
  for (std::size_t at = 0; at < a.values.size(); ++at) sum += a.values[at] * b.values[at];
  return sum;
}

Grid plus(Grid sum, const Grid& term) {
  for (std::size_t at = 0; at < sum.values.size(); ++at) sum.values[at] += term.values[at];
  return sum;
}

Grid plain_pool(Pool kind, const Grid& sequence, Ids lengths) {
  Grid pooled(std::ssize(lengths), sequence.cols, kind == Pool::kMax ? -HUGE_VAL : 0);
  for (Index row = 0; row < sequence.rows; ++row) {
    const Index lane = row % pooled.rows;
    for (Index col = 0; row / pooled.rows < lengths[lane] && col < sequence.cols; ++col) {
      double& value = pooled(lane, col);
      value = kind == Pool::kMax ? std::max(value, sequence(row, col))
                                 : value + sequence(row, col) / static_cast<double>(lengths[lane]);
    }
  }
  return pooled;
}

Grid plain_attention(const Grid& queries, const Grid& keys, const Grid& values, Ids lengths) {
  const Index lanes = std::ssize(lengths);
  Grid context(queries.rows, values.cols);
  for (Index row = 0; row < queries.rows; ++row) {
    double total = 0;
    for (Index time = 0; time < lengths[row % lanes]; ++time) {
      const Index source = time * lanes + row % lanes;
      double score = 0;
      for (Index col = 0; col < keys.cols; ++col) score += queries(row, col) * keys(source, col);
      total += std::exp(score);
      for (Index col = 0; col < values.cols; ++col)
        context(row, col) += std::exp(score) * values(source, col);
    }
    for (Index col = 0; col < values.cols; ++col) context(row, col) /= total;
  }
  return context;
}

TEST_P(Sequences, PoolingIgnoresPaddingAndAddsItsGradient) {
  const std::vector<Index> lengths{5, 1, 3};
  for (const Pool kind : {Pool::kMax, Pool::kMean}) {
    Random random;
    Grid sequence = random.grid(15, 21);
    const Grid weights = random.grid(3, 21);
    const Grid earlier = random.grid(15, 21);
    const Dense on_device = put(device(), sequence);
    Dense pooled = poisoned(device(), 3, 21);
    Dense pooled_gradient = put(device(), weights);
    Dense gradient = put(device(), earlier);
    const Pooling pooling{kind, lengths, on_device.view(), pooled.view()};
    device().pool(pooling);
    device().pool_backward(pooling, pooled_gradient.view(), gradient.view());
    EXPECT_TRUE(close(get(pooled), plain_pool(kind, sequence, lengths)));
    EXPECT_TRUE(close(
        get(gradient),
        plus(earlier,
             finite_differences(sequence, [&] { return dot(plain_pool(kind, sequence, lengths), weights); })),
        1e-4));
  }
}

TEST_P(Sequences, OfEqualMaximaOnlyTheFirstGetsTheGradient) {
  const std::vector<Index> lengths{3};
  const Dense sequence = put(device(), Grid(3, 1, 2));
  Dense pooled(device(), 1, 1);
  Dense pooled_gradient = put(device(), Grid(1, 1, 7));
  Dense gradient(device(), 3, 1);
  const Pooling pooling{Pool::kMax, lengths, sequence.view(), pooled.view()};
  device().pool(pooling);
  device().pool_backward(pooling, pooled_gradient.view(), gradient.view());
  EXPECT_EQ(get(gradient).values, (std::vector<double>{7, 0, 0}));
}

TEST_P(Sequences, AttentionAndItsGradients) {
  // The last source is deeper than one block of the CPU's product.
  for (const std::vector<Index>& lengths : {std::vector<Index>{1}, {4, 1, 9}, {400, 2}}) {
    const Index lanes = std::ssize(lengths);
    const Index rows = std::ranges::max(lengths) * lanes;
    const Index width = rows > 100 ? 1 : 19;
    Random random;
    Grid queries = random.grid(3 * lanes, width);
    Grid keys = random.grid(rows, width);
    Grid values = random.grid(rows, 2);
    const Grid weights = random.grid(3 * lanes, 2);
    const std::array given{put(device(), queries), put(device(), keys), put(device(), values),
                           put(device(), weights)};
    std::array results{poisoned(device(), 3 * lanes, 5),
                       poisoned(device(), 3 * lanes, width),
                       poisoned(device(), rows, width),
                       poisoned(device(), rows, 2),
                       poisoned(device(), 3 * lanes, rows / lanes),
                       poisoned(device(), 3 * lanes, rows / lanes)};
    const Attention pass{lengths,
                         given[0].view(),
                         given[1].view(),
                         given[2].view(),
                         results[0].view().col_range({3, 2}),
                         results[4].view()};
    attention_forward(device(), pass);
    attention_backward(
        device(), pass,
        {given[3].view(), results[1].view(), results[2].view(), results[3].view(), results[5].view()});

    const auto loss = [&] { return dot(plain_attention(queries, keys, values, lengths), weights); };
    EXPECT_TRUE(close(get(device(), pass.context), plain_attention(queries, keys, values, lengths)));
    EXPECT_TRUE(close(get(results[1]), finite_differences(queries, loss), 1e-4));
    EXPECT_TRUE(close(get(results[2]), finite_differences(keys, loss), 1e-4));
    EXPECT_TRUE(close(get(results[3]), finite_differences(values, loss), 1e-4));
  }
}

TEST_P(Sequences, TanhAndItsGradient) {
  for (const float bound : {1.0F, 200.0F}) {
    Grid input = Random().grid(4, 37, bound);
    const Grid weights = Random(2).grid(4, 37);
    const auto plain = [&] {
      Grid output = input;
      for (double& value : output.values) value = std::tanh(value);
      return output;
    };
    Dense values = put(device(), input);
    Dense gradient = put(device(), weights);
    device().elementwise({Formula::kTanh, {values.view()}, values.view()});
    device().elementwise({Formula::kTanhGradient, {gradient.view(), values.view()}, gradient.view()});
    EXPECT_TRUE(close(get(values), plain()));
    EXPECT_TRUE(close(get(gradient), finite_differences(input, [&] { return dot(plain(), weights); }), 1e-4));
  }
}

TEST_P(Sequences, ReluAndTheGateHaveTheirValues) {
  Grid values = Random().grid(3, 21, 4);
  values(0, 0) = std::nan("");
  const Grid gates = Random(2).grid(3, 21, 100);
  const std::array given{put(device(), values), put(device(), gates)};
  std::array results{poisoned(device(), 3, 21), poisoned(device(), 3, 21)};
  device().elementwise({Formula::kRelu, {given[0].view()}, results[0].view()});
  device().elementwise(
      {Formula::kGated, {given[0].view(), given[1].view()}, results[1].view(), Write::kAssign, 2});
  const Grid relu = get(results[0]);
  const Grid gated = get(results[1]);
  EXPECT_TRUE(std::isnan(relu(0, 0)));
  for (std::size_t at = 1; at < values.values.size(); ++at) {
    EXPECT_EQ(relu.values[at], std::max(0.0, values.values[at]));
    EXPECT_NEAR(gated.values[at], 2 * values.values[at] / (1 + std::exp(-gates.values[at])), 1e-5);
  }
}

TEST_P(Sequences, AMaskedLossReadsOnlyEachRowsOwnScores) {
  const std::vector<Index> lengths{300, 1, 7};
  const std::vector<Index> targets{299, 0, 3};
  const Grid scores = Random().grid(3, 300, 150);
  std::array results{put(device(), scores), poisoned(device(), 3, 1)};
  device().masked_loss(results[0].view(), lengths, targets, results[1].data());
  Grid losses(3, 1);
  Grid gradient(3, 300);
  for (Index row = 0; row < 3; ++row) {
    double sum = 0;
    for (Index col = 0; col < lengths[row]; ++col) sum += std::exp(scores(row, col));
    for (Index col = 0; col < lengths[row]; ++col) gradient(row, col) = std::exp(scores(row, col)) / sum;
    gradient(row, targets[row]) -= 1;
    losses(row, 0) = std::log(sum) - scores(row, targets[row]);
  }
  EXPECT_TRUE(close(get(results[0]), gradient));
  EXPECT_TRUE(close(get(results[1]), losses));
}

}  // namespace
}  // namespace congru::test
