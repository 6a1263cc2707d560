// The kernels that compute each value from the values at the same place, and the scale that the update
// takes from clipping.

#include "ops/bfloat16.h"
#include "ops/cuda/formulas.cuh"
#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/dropout_formula.h"

namespace congru::cuda {

void round_to_bfloat16(Queue& queue, Matrix values) {
  flatten(values);
  each_quad(queue, values, "round_to_bfloat16", [=] __device__(Index row, Index col) {
    Quad quad = load_quad(values, row, col);
    each_in_quad([&](int place) { quad.at[place] = nearest_bfloat16(quad.at[place]); });
    put_quad(quad, values, row, col);
  });
}

void dropout(Queue& queue, const Dropout& dropout, ConstMatrix in, Matrix out) {
  static_assert(kDropoutGroup == 2 * kQuad);
  each_part(queue, in, kDropoutGroup, "dropout", [=] __device__(Index row, Index col) {
    Quad low = load_quad(in, row, col);
    Quad high = load_quad(in, row, col + kQuad);
    const RandomBits bits = dropout_bits(dropout, row, col / kDropoutGroup);
    each_in_quad([&](int place) {
      low.at[place] *= dropout_factor(dropout, bits, place);
      high.at[place] *= dropout_factor(dropout, bits, kQuad + place);
    });
    put_quad(low, out, row, col);
    put_quad(high, out, row, col + kQuad);
  });
}

void elementwise(Queue& queue, const Elementwise& task) {
  ConstMatrix first = task.in[0];
  ConstMatrix second = task.in[1];
  ConstMatrix third = task.in[2];
  Matrix out = task.out;
  flatten(first, second, third, out);
  const Formula formula = task.formula;
  const Write write = task.write;
  const float factor = task.factor;
  each_quad(queue, out, "elementwise", [=] __device__(Index row, Index col) {
    Quad values = load_quad(first, row, col);
    const Quad seconds = load_quad(second, row, col);
    const Quad thirds = load_quad(third, row, col);
    each_in_quad([&](int place) {
      values.at[place] = factor * value_of(formula, values.at[place], seconds.at[place], thirds.at[place]);
    });
    put_quad(values, out, row, col, write);
  });
}

void clipping_scale(Queue& queue, ConstMatrix squares, Clipping clipping, float* scale) {
  block_per_row(queue, 1, kBlock, "clipping_scale", [=] __device__(Index /*row*/) {
    double sum = 0;
    for (Index col = threadIdx.x * kQuad; col < squares.cols; col += kBlock * kQuad) {
      const Quad quad = load_quad(squares, 0, col);
      each_in_quad([&](int place) { sum += quad.at[place]; });
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *scale = static_cast<float>(gradient_scale(clipping, sum));
  });
}

void update(Queue& queue, const Update& task) {
  const Index* rows = queue.stage(task.rows);
  const UpdateRule given_rule = task.rule;
  const float* scale = task.scale;
  const ConstMatrix gradient = task.gradient;
  const Matrix weights = task.weights;
  const Matrix first_moment = given_rule.moments > 0 ? task.first_moment : Matrix{};
  const Matrix second_moment = given_rule.moments > 1 ? task.second_moment : Matrix{};
  each_quad(queue, gradient, "update", [=] __device__(Index row, Index col) {
    const Index target = rows == nullptr ? row : rows[row];
    UpdateRule rule = given_rule;
    if (scale != nullptr) rule.scale = *scale;
    const Quad gradients = load_quad(gradient, row, col);
    Quad values = load_quad(weights, target, col);
    Quad firsts = load_quad(first_moment, target, col);
    Quad seconds = load_quad(second_moment, target, col);
    each_in_quad([&](int place) {
      const Trained next =
          updated(rule, {values.at[place], firsts.at[place], seconds.at[place]}, gradients.at[place]);
      values.at[place] = next.weight;
      firsts.at[place] = next.first_moment;
      seconds.at[place] = next.second_moment;
    });
    put_quad(values, weights, target, col);
    put_quad(firsts, first_moment, target, col);
    put_quad(seconds, second_moment, target, col);
  });
}

}  // namespace congru::cuda
