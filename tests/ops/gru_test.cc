#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

// A GPU has two GRUs: cuDNN's, and the persistent kernel.
std::vector<std::string> gru_devices() {
  std::vector<std::string> names = device_names();
  names.emplace_back("cuda_persistent");
  return names;
}

class Grus : public OnEveryDevice {};
INSTANTIATE_TEST_SUITE_P(Conformance, Grus, testing::ValuesIn(gru_devices()), name_of_case);

struct GruCase {
  GruShape shape;
  Index steps;
  Index lanes;
  std::vector<Index> lengths;
  bool with_states = true;
};

// A GRU as its definition reads, with a loss that weighs every output and final state at random.
struct PlainGru {
  explicit PlainGru(const GruCase& tested) : spec(tested) {
    Random random;
    const GruShape& shape = spec.shape;
    const float bound = 2 / std::sqrt(static_cast<float>(shape.hidden));
    for (Index cell = 0; cell < shape.cells(); ++cell) {
      for (const Index cols : {shape.input_of(cell / shape.directions()), shape.hidden, Index{1}, Index{1}}) {
        weights.push_back(random.grid(3 * shape.hidden, cols, bound));
      }
    }
    input = random.grid(spec.steps * spec.lanes, shape.input);
    initial = random.grid(spec.lanes, shape.cells() * shape.hidden, spec.with_states ? 1 : 0);
    output_slope = random.grid(input.rows, shape.output());
    final_slope = random.grid(initial.rows, initial.cols, spec.with_states ? 1 : 0);
  }

  std::vector<double> next(Index cell, const Grid& in, Index row, const std::vector<double>& state) const {
    const Index hidden = spec.shape.hidden;
    const auto from_input = [&](Index unit) {
      double sum = weights[4 * cell + 2](unit, 0);
      for (Index k = 0; k < in.cols; ++k) sum += weights[4 * cell](unit, k) * in(row, k);
      return sum;
    };
    const auto from_state = [&](Index unit) {
      double sum = weights[4 * cell + 3](unit, 0);
      for (Index k = 0; k < hidden; ++k) sum += weights[4 * cell + 1](unit, k) * state[k];
      return sum;
    };
    std::vector<double> result(hidden);
    for (Index j = 0; j < hidden; ++j) {
      const double r = 1 / (1 + std::exp(-from_input(j) - from_state(j)));
      const double z = 1 / (1 + std::exp(-from_input(hidden + j) - from_state(hidden + j)));
      const double n = std::tanh(from_input(2 * hidden + j) + r * from_state(2 * hidden + j));
      result[j] = (1 - z) * n + z * state[j];
    }
    return result;
  }

  void run_lane(Index cell, Index lane, const Grid& in) {
    const Index hidden = spec.shape.hidden;
    const Index direction = cell % spec.shape.directions();
    const Index length = spec.lengths.empty() ? spec.steps : spec.lengths[lane];
    std::vector<double> state(&initial(lane, cell * hidden), &initial(lane, cell * hidden) + hidden);
    for (Index turn = 0; turn < length; ++turn) {
      const Index row = (direction == 0 ? turn : length - 1 - turn) * spec.lanes + lane;
      state = next(cell, in, row, state);
      std::ranges::copy(state, &output(row, direction * hidden));
    }
    std::ranges::copy(state, &final(lane, cell * hidden));
  }

  double loss() {
    output = input;
    final = initial;
    for (Index layer = 0; layer < spec.shape.layers; ++layer) {
      const Grid in = std::exchange(output, Grid(input.rows, spec.shape.output()));
      for (Index job = 0; job < spec.shape.directions() * spec.lanes; ++job) {
        run_lane(layer * spec.shape.directions() + job / spec.lanes, job % spec.lanes, in);
      }
    }
    return std::inner_product(output.values.begin(), output.values.end(), output_slope.values.begin(), 0.0) +
           std::inner_product(final.values.begin(), final.values.end(), final_slope.values.begin(), 0.0);
  }

  GruCase spec;
  std::vector<Grid> weights;
  Grid input, initial, output_slope, final_slope, output, final;
};

struct Results {
  Grid output, final, input_gradient, initial_gradient;
  std::vector<Grid> weight_gradients;
};

Results run_on(Device& device, Gru& gru, const PlainGru& plain, bool training = true) {
  std::vector<Dense> weights;
  std::vector<Dense> gradients;
  for (const Grid& weight : plain.weights) {
    weights.push_back(put(device, weight));
    gradients.push_back(poisoned(device, weight.rows, weight.cols));
  }
  std::vector<GruCell<const float>> cells;
  std::vector<GruCell<float>> gradient_cells;
  for (std::size_t at = 0; at < weights.size(); at += 4) {
    cells.push_back(
        {weights[at].data(), weights[at + 1].data(), weights[at + 2].data(), weights[at + 3].data()});
    gradient_cells.push_back(
        {gradients[at].data(), gradients[at + 1].data(), gradients[at + 2].data(), gradients[at + 3].data()});
  }
  const auto optional = [&](Dense& state) { return plain.spec.with_states ? state.view() : Matrix{}; };
  const auto like = [&](const Grid& grid) { return poisoned(device, grid.rows, grid.cols); };
  std::array given{put(device, plain.input), put(device, plain.initial), put(device, plain.output_slope),
                   put(device, plain.final_slope)};
  std::array made{like(plain.output_slope), like(plain.initial), like(plain.input), like(plain.initial)};

  const GruForward pass{cells,
                        plain.spec.lanes,
                        plain.spec.lengths,
                        given[0].view(),
                        optional(given[1]),
                        made[0].view(),
                        optional(made[1]),
                        training};
  gru.forward(pass);
  if (!training) return {get(made[0]), get(made[1])};
  gru.backward(pass,
               {given[2].view(), optional(given[3]), made[2].view(), optional(made[3]), gradient_cells});
  Results results{get(made[0]), get(made[1]), get(made[2]), get(made[3])};
  for (const Dense& gradient : gradients) results.weight_gradients.push_back(get(gradient));
  return results;
}

void check_against_finite_differences(Device& device, const GruCase& spec) {
  PlainGru plain(spec);
  const Results results = run_on(device, *device.make_gru(spec.shape), plain);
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
  const Results results = run_on(device, gru, plain);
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

// More than a large GPU runs at once, so that the persistent kernel takes several lanes together.
TEST_P(Grus, WithManyLanes) {
  for (GruCase spec : {GruCase{{2, 40}, 3, 601}, GruCase{{2, 130}, 3, 71}}) {
    for (Index lane = 0; lane < spec.lanes; ++lane) spec.lengths.push_back(1 + lane % 5 % 3);
    check_along_random_directions(device(), *device().make_gru(spec.shape), spec);
  }
}

TEST_P(Grus, RepeatTheirBits) {
  const PlainGru plain({{37, 101, 2}, 6, 13});
  const Results first = run_on(device(), *device().make_gru(plain.spec.shape), plain);
  const Results second = run_on(device(), *device().make_gru(plain.spec.shape), plain);
  EXPECT_EQ(first.input_gradient.values, second.input_gradient.values);
  for (std::size_t at = 0; at < plain.weights.size(); ++at) {
    EXPECT_EQ(first.weight_gradients[at].values, second.weight_gradients[at].values) << at;
  }
}

TEST_P(Grus, VeryMixedLengthsGiveOneAnswerAHundredTimes) {
  PlainGru plain({{5, 8, 2, true}, 40, 7, {1, 40, 2, 17, 1, 39, 3}});
  const auto gru = device().make_gru(plain.spec.shape);
  const Results first = run_on(device(), *gru, plain);
  plain.loss();
  EXPECT_TRUE(close(first.output, plain.output));
  for (int time = 2; time <= 100; ++time) {
    const Results again = run_on(device(), *gru, plain);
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
    const Results results = run_on(device(), *device().make_gru(spec.shape), plain, false);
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
  const Results results = run_on(device(), *device().make_gru(plain.spec.shape), plain);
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
