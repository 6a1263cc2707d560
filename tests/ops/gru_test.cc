#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/plain_gru.h"
#include "tests/support/devices.h"

namespace congru::test {
namespace {

// A GPU has two GRUs: cuDNN's, and the persistent kernel.
std::vector<std::string> gru_devices() {
  std::vector<std::string> names = device_names();
  names.emplace_back("cuda_persistent");
  names.emplace_back("cuda_persistent_training");
  return names;
}

class Grus : public OnEveryDevice {};
INSTANTIATE_TEST_SUITE_P(Conformance, Grus, testing::ValuesIn(gru_devices()), name_of_case);

void check_against_finite_differences(Device& device, const GruCase& spec) {
  PlainGru plain(spec);
  const GruResults results = run_on(device, *device.make_gru(spec.shape), plain);
  const auto loss = [&] { return plain.loss(); };
  loss();
  EXPECT_TRUE(close(results.output, plain.output));
  if (spec.with_states) {
    EXPECT_TRUE(close(results.final, plain.final));
    EXPECT_TRUE(close(results.initial_gradient, finite_differences(plain.initial, loss)));
  }
  EXPECT_TRUE(close(results.input_gradient, finite_differences(plain.input, loss)));
  for (std::size_t at = 0; at < plain.weights.size(); ++at) {
    EXPECT_TRUE(close(results.weight_gradients[at], finite_differences(plain.weights[at], loss))) << at;
  }
}

TEST_P(Grus, OneUnitForOneStep) { check_against_finite_differences(device(), {{1, 1}, 1, 1}); }
TEST_P(Grus, OneLayer) { check_against_finite_differences(device(), {{5, 17}, 4, 3}); }
TEST_P(Grus, ThreeLayersWithoutStates) {
  check_against_finite_differences(device(), {{4, 7, 3}, 5, 2, {}, false});
}
TEST_P(Grus, RaggedLengths) { check_against_finite_differences(device(), {{3, 9, 2}, 5, 4, {2, 5, 1, 3}}); }
TEST_P(Grus, BothDirections) { check_against_finite_differences(device(), {{6, 5, 2, true}, 4, 2}); }
TEST_P(Grus, BothDirectionsWithEveryLaneShort) {
  check_against_finite_differences(device(), {{3, 5, 2, true}, 6, 7, {2, 5, 1, 3, 5, 4, 1}});
}
TEST_P(Grus, NoLanesGiveZeroGradients) {
  check_against_finite_differences(device(), {{3, 5, 2, true}, 4, 0});
}

// For large cases. One difference along a random direction checks all values of a gradient at once.
void check_along_random_directions(Device& device, Gru& gru, const GruCase& spec) {
  PlainGru plain(spec);
  const GruResults results = run_on(device, gru, plain);
  plain.loss();
  EXPECT_TRUE(close(results.output, plain.output));
  EXPECT_TRUE(close(results.final, plain.final));
  Random random(2);
  const auto check = [&](Grid& values, const Grid& gradient, const std::string& name) {
    const Grid original = values;
    const Grid direction = random.grid(original.rows, original.cols);
    Grid distance(1, 1);
    const Grid slope = finite_differences(distance, [&] {
      std::ranges::transform(original.values, direction.values, values.values.begin(),
                             [&](double value, double way) { return value + distance(0, 0) * way; });
      return plain.loss();
    });
    values = original;
    const double along =
        std::inner_product(gradient.values.begin(), gradient.values.end(), direction.values.begin(), 0.0);
    EXPECT_NEAR(along, slope(0, 0), 2e-3 + 1e-4 * std::abs(along)) << name << " of " << spec.shape.hidden;
  };
  for (std::size_t at = 0; at < plain.weights.size(); ++at)
    check(plain.weights[at], results.weight_gradients[at], "weight " + std::to_string(at));
  check(plain.input, results.input_gradient, "the input");
  check(plain.initial, results.initial_gradient, "the initial state");
}

// Large enough for several threads.
TEST_P(Grus, WideAndReusedForAnotherShapeOfBatch) {
  const GruShape shape{37, 101, 2, true};
  const auto gru = device().make_gru(shape);
  for (const GruCase& spec :
       {GruCase{shape, 3, 2}, GruCase{shape, 6, 13}, GruCase{shape, 4, 5, {4, 1, 2, 3, 4}}})
    check_along_random_directions(device(), *gru, spec);
}

// The persistent kernel has one block up to 128 units, and a cluster of blocks up to 512.
TEST_P(Grus, AtEachLimitOfWidth) {
  for (const GruCase& spec :
       {GruCase{{3, 128}, 3, 2}, GruCase{{3, 129, 1, true}, 6, 7, {6, 1, 2, 5, 3, 6, 4}},
        GruCase{{3, 512}, 3, 2}, GruCase{{3, 513}, 2, 1}})
    check_along_random_directions(device(), *device().make_gru(spec.shape), spec);
}

// More than an H100 has teams for, so that the persistent kernel takes several lanes together.
TEST_P(Grus, WithManyLanes) {
  for (GruCase spec : {GruCase{{2, 40}, 3, 601}, GruCase{{2, 130}, 3, 151}}) {
    for (Index lane = 0; lane < spec.lanes; ++lane) spec.lengths.push_back(1 + lane % 5 % 3);
    check_along_random_directions(device(), *device().make_gru(spec.shape), spec);
  }
}

TEST_P(Grus, RepeatTheirBits) {
  const PlainGru plain({{37, 101, 2}, 6, 13});
  const GruResults first = run_on(device(), *device().make_gru(plain.spec.shape), plain);
  const GruResults second = run_on(device(), *device().make_gru(plain.spec.shape), plain);
  EXPECT_EQ(first.input_gradient.values, second.input_gradient.values);
  for (std::size_t at = 0; at < plain.weights.size(); ++at) {
    EXPECT_EQ(first.weight_gradients[at].values, second.weight_gradients[at].values) << at;
  }
}

TEST_P(Grus, VeryMixedLengthsGiveOneAnswerAHundredTimes) {
  PlainGru plain({{5, 8, 2, true}, 40, 7, {1, 40, 2, 17, 1, 39, 3}});
  const auto gru = device().make_gru(plain.spec.shape);
  const GruResults first = run_on(device(), *gru, plain);
  plain.loss();
  EXPECT_TRUE(close(first.output, plain.output));
  for (int time = 2; time <= 100; ++time) {
    const GruResults again = run_on(device(), *gru, plain);
    ASSERT_EQ(again.output.values, first.output.values) << time;
    ASSERT_EQ(again.final.values, first.final.values) << time;
    ASSERT_EQ(again.input_gradient.values, first.input_gradient.values) << time;
  }
}

// cuDNN takes 65,535 steps at most. No job trains on more, but a text to score or to label can have them.
TEST_P(Grus, ReadASequenceOfAnyLength) {
  for (const GruCase& spec :
       {GruCase{{1, 2, 2, true}, 65'600, 2, {3, 65'590}}, GruCase{{2, 1}, 65'536, 1, {}, false}}) {
    PlainGru plain(spec);
    const GruResults results = run_on(device(), *device().make_gru(spec.shape), plain, false);
    plain.loss();
    EXPECT_TRUE(close(results.output, plain.output));
    if (spec.with_states) {
      EXPECT_TRUE(close(results.final, plain.final));
    }
  }
}

TEST_P(Grus, SaturatedGatesStayFinite) {
  PlainGru plain({{2, 3}, 2, 2});
  for (double& value : plain.input.values) value *= 1e6;
  const GruResults results = run_on(device(), *device().make_gru(plain.spec.shape), plain);
  plain.loss();
  EXPECT_TRUE(close(results.output, plain.output));
}

TEST_P(Grus, DoNotHideANan) {
  PlainGru plain({{2, 3}, 1, 1});
  plain.input(0, 0) = std::nan("");
  EXPECT_TRUE(std::isnan(run_on(device(), *device().make_gru(plain.spec.shape), plain).output(0, 0)));
}

}  // namespace
}  // namespace congru::test
