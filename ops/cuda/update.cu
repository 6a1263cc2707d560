#include "ops/cuda/formulas.cuh"
#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/dropout_formula.h"

namespace congru::cuda {

void dropout(Stream& stream, const Dropout& dropout, ConstMatrix in, Matrix out) {
  each_element(stream, in.rows, divide_up(in.cols, kDropoutGroup), "dropout",
               [=] __device__(Index row, Index group) { drop_group(dropout, in, out, row, group); });
}

void elementwise(Stream& stream, const Elementwise& task) {
  const std::array<ConstMatrix, 3> in = task.with_all_inputs().in;
  const ConstMatrix first = in[0];
  const ConstMatrix second = in[1];
  const ConstMatrix third = in[2];
  const Matrix out = task.out;
  const Formula formula = task.formula;
  const Write write = task.write;
  const float factor = task.factor;
  each_element(stream, out.rows, out.cols, "elementwise", [=] __device__(Index row, Index col) {
    const float value =
        factor * value_of(formula, first.row(row)[col], second.row(row)[col], third.row(row)[col]);
    float& result = out.row(row)[col];
    result = write == Write::kAdd ? result + value : value;
  });
}

void clipping_scale(Stream& stream, ConstMatrix squares, Clipping clipping, float* scale) {
  block_per_row(stream, squares, "clipping_scale", [=] __device__(Index /*row*/) {
    double sum = 0;
    for (Index col = threadIdx.x; col < squares.cols; col += blockDim.x) sum += squares.data[col];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *scale = static_cast<float>(gradient_scale(clipping, sum));
  });
}

void update(Stream& stream, const Update& task) {
  const Index* rows = stream.stage(task.rows);
  each_element(
      stream, task.gradient.rows, task.gradient.cols, "update", [=] __device__(Index row, Index col) {
        const Index target = rows == nullptr ? row : rows[row];
        UpdateRule rule = task.rule;
        if (task.scale != nullptr) rule.scale = *task.scale;
        const int moments = rule.moments;
        const Trained old{task.weights.row(target)[col], moments > 0 ? task.first_moment.row(target)[col] : 0,
                          moments > 1 ? task.second_moment.row(target)[col] : 0};
        const Trained next = updated(rule, old, task.gradient.row(row)[col]);
        task.weights.row(target)[col] = next.weight;
        if (moments > 0) task.first_moment.row(target)[col] = next.first_moment;
        if (moments > 1) task.second_moment.row(target)[col] = next.second_moment;
      });
}

}  // namespace congru::cuda
