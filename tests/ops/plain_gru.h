#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/support/grid.h"

namespace congru::test {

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

struct GruResults {
  Grid output, final, input_gradient, initial_gradient;
  std::vector<Grid> weight_gradients;
};

inline GruResults run_on(Device& device, Gru& gru, const PlainGru& plain, bool training = true) {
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
  GruResults results{get(made[0]), get(made[1]), get(made[2]), get(made[3])};
  for (const Dense& gradient : gradients) results.weight_gradients.push_back(get(gradient));
  return results;
}

}  // namespace congru::test
