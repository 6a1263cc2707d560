#include "ops/cuda/output_layer.h"

#include <array>

#include "base/error.h"

namespace congru::cuda {
namespace {

bool is_aligned(const float* first) { return reinterpret_cast<std::uintptr_t>(first) % 16 == 0; }

}  // namespace

const float* OutputTrainer::padded_bias(const float* bias, Index classes, Index cols) {
  // Where the tokens vary, so does the alignment of the negatives' bias, and that would change the graph.
  if (!tokens_vary_ && classes == cols && is_aligned(bias)) return bias;
  const Matrix copy = bias_.room_for(1, cols);
  queue_.copy({ConstMatrix{bias, 1, classes}, copy});
  return copy.data;
}

template <class Softmax>
void OutputTrainer::train(const OutputLayer& layer, Write feature_write, const Softmax& softmax) {
  const Index classes = layer.logits.cols;
  const Index rows = logit_rows(layer.logits.rows);
  const Matrix logits{layer.logits.data, rows, products_.padded(classes), layer.logits.stride};
  const Matrix in_quads{logits.data, rows, round_up(logits.cols, 4), logits.stride};
  expect(is_aligned(logits.data) && logits.stride % Products::kWidestAlignment == 0,
         "aligned rows of logits");

  const bool classes_move = tokens_vary_ && !products_.is_weight(layer.classes.weight);
  const Values features = products_.factor(layer.features, rows, features_, tokens_vary_);
  const Values weights = products_.weight(layer.classes.weight, weights_, classes_move);
  const LogitWork work{
      .logits = layer.logits,
      .bias = padded_bias(layer.classes.bias, classes, in_quads.cols),
      .gradient = products_.narrows()
                      ? Values(narrow_gradient_.room_for(rows, logits.cols / 2).data, rows, logits.cols, true)
                      : in_quads,
      .bias_parts = bias_parts_.room_for(bias_part_count(in_quads), in_quads.cols)};
  products_.multiply({.left = features, .right = weights, .right_transposed = true, .out = logits});
  softmax(work);

  const Values gradient = products_.narrows() ? work.gradient : logits;
  sum_columns(queue_, work.bias_parts.col_range({0, classes}), layer.class_gradients.bias, layer.class_write);
  products_.multiply_all(std::array<Products::OfFactors, 2>{
      {{gradient, false, weights, false, layer.feature_gradient, feature_write, tokens_vary_},
       {gradient, true, features, false, layer.class_gradients.weight, layer.class_write, classes_move}}});
}

void OutputTrainer::softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) {
  train(layer, Write::kAssign,
        [&](const LogitWork& work) { cuda::softmax_loss(queue_, layer, targets, smoothing, work); });
}

void OutputTrainer::sampled_loss(const SampledLoss& loss) {
  train(loss.layer, Write::kAdd, [&](const LogitWork& work) { cuda::sampled_loss(queue_, loss, work); });
}

}  // namespace congru::cuda
