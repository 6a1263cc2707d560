#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Softmaxes);

struct PlainOutput {
  PlainOutput(Index tokens, Index classes, Index width, float bound = 1) {
    Random random;
    features = random.grid(tokens, width, bound);
    weight = random.grid(classes, width);
    bias = random.grid(classes, 1);
    targets = random.ids(tokens, classes);
  }

  double logit(Index token, Index row) const {
    double sum = bias(row, 0);
    for (Index k = 0; k < features.cols; ++k) sum += features(token, k) * weight(row, k);
    return sum;
  }

  static double loss_of(const std::vector<double>& logits, Index target) {
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (const double value : logits) sum += std::exp(value - largest);
    return std::log(sum) + largest - logits[target];
  }

  double full_loss() const {
    double total = 0;
    std::vector<double> logits(weight.rows);
    for (Index token = 0; token < features.rows; ++token) {
      for (Index row = 0; row < weight.rows; ++row) logits[row] = logit(token, row);
      total += (1 - smoothing) * loss_of(logits, targets[token]);
      for (Index row = 0; smoothing > 0 && row < weight.rows; ++row)
        total += smoothing * loss_of(logits, row) / static_cast<double>(weight.rows);
    }
    return total;
  }

  // Here the rows of `weight` are candidates: one for each token, then the negatives.
  double sampled_loss(Ids negatives) const {
    double total = 0;
    for (Index token = 0; token < features.rows; ++token) {
      std::vector<double> logits{logit(token, token)};
      for (Index draw = 0; draw < std::ssize(negatives); ++draw) {
        if (negatives[draw] != targets[token]) logits.push_back(logit(token, features.rows + draw));
      }
      total += loss_of(logits, 0);
    }
    return total;
  }

  Grid features, weight, bias;
  std::vector<Index> targets;
  double smoothing = 0;
};

struct OnDevice {
  OnDevice(Device& device, const PlainOutput& plain)
      : softmax(device, static_cast<float>(plain.smoothing), kCpuLogitBudget),
        features(put(device, plain.features)),
        weight(put(device, plain.weight)),
        bias(put(device, plain.bias)),
        feature_gradient(poisoned(device, plain.features.rows, plain.features.cols)),
        weight_gradient(poisoned(device, plain.weight.rows, plain.weight.cols)),
        bias_gradient(poisoned(device, plain.bias.rows, 1)) {}

  void train(Ids targets) {
    softmax.train(features.view(), targets, {weight.view(), bias.data()}, feature_gradient.view(),
                  {weight_gradient.view(), bias_gradient.data()});
  }

  void check(PlainOutput& plain, const std::function<double()>& loss) {
    EXPECT_NEAR(softmax.total_loss(), loss(), 1e-5 * std::max(1.0, loss()));
    EXPECT_TRUE(close(get(feature_gradient), finite_differences(plain.features, loss), 1e-4));
    EXPECT_TRUE(close(get(weight_gradient), finite_differences(plain.weight, loss), 1e-4));
    EXPECT_TRUE(close(get(bias_gradient), finite_differences(plain.bias, loss), 1e-4));
  }

  Softmax softmax;
  Dense features, weight, bias, feature_gradient, weight_gradient, bias_gradient;
};

TEST_P(Softmaxes, FullLossAndGradients) {
  for (PlainOutput plain : {PlainOutput(0, 5, 3), PlainOutput(1, 1, 1), PlainOutput(7, 19, 5),
                            PlainOutput(3, 301, 2), PlainOutput(6, 11, 3, 200)}) {
    OnDevice on(device(), plain);
    on.train(plain.targets);
    on.check(plain, [&] { return plain.full_loss(); });
  }
}

// More classes than a GPU's block keeps in its registers, for more tokens than one block takes.
TEST_P(Softmaxes, LongRowsHaveThePlainLossAndGradientOfTheBias) {
  PlainOutput plain(9, 13'001, 2, 3);
  plain.smoothing = 0.25;
  plain.targets.front() = 13'000;
  OnDevice on(device(), plain);
  on.train(plain.targets);
  double loss = 0;
  Grid expected(plain.bias.rows, 1);
  for (Index token = 0; token < plain.features.rows; ++token) {
    double sum = 0;
    for (Index row = 0; row < expected.rows; ++row) sum += std::exp(plain.logit(token, row));
    for (Index row = 0; row < expected.rows; ++row) {
      const double wanted =
          0.25 / static_cast<double>(expected.rows) + (row == plain.targets[token] ? 0.75 : 0);
      const double probability = std::exp(plain.logit(token, row)) / sum;
      loss -= wanted * std::log(probability);
      expected(row, 0) += probability - wanted;
    }
  }
  EXPECT_NEAR(on.softmax.total_loss(), loss, 1e-5 * loss);
  EXPECT_TRUE(close(get(on.bias_gradient), expected, 1e-6));
}

TEST_P(Softmaxes, SmoothingSpreadsTheTargetInTrainingOnly) {
  PlainOutput plain(5, 43, 3);
  plain.smoothing = 0.25;
  OnDevice on(device(), plain);
  on.train(plain.targets);
  on.check(plain, [&] { return plain.full_loss(); });
  on.softmax.score(on.features.view(), plain.targets, {on.weight.view(), on.bias.data()}, 0);
  plain.smoothing = 0;
  EXPECT_NEAR(on.softmax.total_loss(), plain.full_loss(), 1e-4);
}

TEST_P(Softmaxes, RanksClassesAcrossRangesWithEqualsById) {
  PlainOutput plain(3, 70'000, 1);
  // Few values, whose sums are exact, so that many are equal.
  for (Grid* grid : {&plain.features, &plain.weight, &plain.bias}) {
    for (double& value : grid->values) value = std::round(value * 16);
  }
  plain.bias(0, 0) = plain.bias(1, 0) = plain.bias(69'999, 0) = 1000;
  OnDevice on(device(), plain);
  for (const Range classes : {Range{0, 1}, Range{1, 333}, Range{334, 69'666}}) {
    on.softmax.score(on.features.view(), plain.targets,
                     {on.weight.view().row_range(classes), on.bias.data() + classes.first}, classes.first,
                     {.count = 21, .first_class = 2});
  }
  on.softmax.total_loss();
  for (Index token = 0; token < 3; ++token) {
    std::vector<Index> expected(plain.weight.rows - 2);
    std::iota(expected.begin(), expected.end(), 2);
    std::ranges::stable_sort(expected, std::greater{}, [&](Index row) { return plain.logit(token, row); });
    const TokenScore score = on.softmax.token(token);
    ASSERT_EQ(score.ranks(), 21);
    for (Index rank = 0; rank < 21; ++rank) {
      EXPECT_EQ(score.ranked(rank).id, expected[rank]);
      EXPECT_EQ(score.ranked(rank).logit, plain.logit(token, expected[rank]));
    }
  }
}

TEST_P(Softmaxes, RanksNoMoreClassesThanThereAre) {
  const PlainOutput plain(2, 3, 2);
  OnDevice on(device(), plain);
  on.softmax.score(on.features.view(), plain.targets, {on.weight.view(), on.bias.data()}, 0, {.count = 5});
  on.softmax.total_loss();
  const TokenScore score = on.softmax.token(1);
  ASSERT_EQ(score.ranks(), 3);
  double total = 0;
  for (Index rank = 0; rank < 3; ++rank) total += std::exp(score.log_probability(score.ranked(rank).logit));
  EXPECT_NEAR(total, 1, 1e-6);
}

TEST_P(Softmaxes, ChunksOfTokensAddUp) {
  const Index tokens = 200;
  const PlainOutput plain(tokens, kCpuLogitBudget / 90, 1);
  OnDevice on(device(), plain);
  on.train(plain.targets);
  const double total = on.softmax.total_loss();
  const Grid weight_gradient = get(on.weight_gradient);
  const Grid bias_gradient = get(on.bias_gradient);

  // Quarters are one chunk each.
  double parts = 0;
  Dense weight_sum(device(), plain.weight.rows, 1);
  Dense bias_sum(device(), plain.weight.rows, 1);
  for (Index first = 0; first < tokens; first += tokens / 4) {
    const Range rows{first, tokens / 4};
    on.softmax.train(on.features.view().row_range(rows), Ids(plain.targets).subspan(first, rows.count),
                     {on.weight.view(), on.bias.data()}, on.feature_gradient.view().row_range(rows),
                     {on.weight_gradient.view(), on.bias_gradient.data()});
    parts += on.softmax.total_loss();
    device().copy(on.weight_gradient.view(), weight_sum.view(), Write::kAdd);
    device().copy(on.bias_gradient.view(), bias_sum.view(), Write::kAdd);
  }
  EXPECT_NEAR(total, parts, 1e-6 * parts);
  EXPECT_TRUE(close(weight_gradient, get(weight_sum)));
  EXPECT_TRUE(close(bias_gradient, get(bias_sum)));
}

TEST_P(Softmaxes, ScoresClassesRangeByRange) {
  const PlainOutput plain(9, 700, 4, 30);
  OnDevice on(device(), plain);
  for (const Range classes : {Range{0, 1}, Range{1, 333}, Range{334, 366}}) {
    on.softmax.score(on.features.view(), plain.targets,
                     {on.weight.view().row_range(classes), on.bias.data() + classes.first}, classes.first);
  }
  EXPECT_NEAR(on.softmax.total_loss(), plain.full_loss(), 1e-5 * plain.full_loss());
}

TEST_P(Softmaxes, SampledLossLeavesOutAccidentalHits) {
  const Index tokens = 6;
  // With one class, every negative is a hit.
  for (const auto& [samples, classes] : {std::pair{1, 4}, {45, 4}, {300, 50}, {9, 1}}) {
    PlainOutput plain(tokens, tokens + samples, 3);
    Random random(3);
    plain.targets = random.ids(tokens, classes);
    const std::vector<Index> negatives = random.ids(samples, classes);
    OnDevice on(device(), plain);
    on.softmax.train_sampled(on.features.view(), plain.targets, negatives, {on.weight.view(), on.bias.data()},
                             on.feature_gradient.view(),
                             {on.weight_gradient.view(), on.bias_gradient.data()});
    on.check(plain, [&] { return plain.sampled_loss(negatives); });
  }
}

}  // namespace
}  // namespace congru::test
