#include "ops/attention.h"

namespace congru {

void Attention::forward(const AttentionForward& pass) {
  const Index lanes = std::ssize(pass.lengths);
  if (lanes == 0) return;
  const Matrix weights = weights_.resize(pass.queries.rows, pass.keys.rows / lanes);
  device_.multiply_lanes({.left = pass.queries, .right = pass.keys, .right_transposed = true, .out = weights},
                         lanes);
  device_.masked_softmax(weights, pass.lengths);
  device_.multiply_lanes({.left = weights, .right = pass.values, .out = pass.context}, lanes);
}

void Attention::backward(const AttentionForward& pass, const AttentionBackward& gradients) {
  const Index lanes = std::ssize(pass.lengths);
  if (lanes == 0) return;
  const auto multiply = [&](const Product& product) { device_.multiply_lanes(product, lanes); };
  const ConstMatrix weights = weights_.view();
  const Matrix scores = weight_gradient_.resize(weights.rows, weights.cols);
  multiply({.left = weights,
            .left_transposed = true,
            .right = gradients.context_gradient,
            .out = gradients.value_gradient});
  multiply(
      {.left = gradients.context_gradient, .right = pass.values, .right_transposed = true, .out = scores});
  device_.softmax_backward(weights, scores);
  multiply({.left = scores, .right = pass.keys, .out = gradients.query_gradient, .write = Write::kAdd});
  multiply({.left = scores, .left_transposed = true, .right = pass.queries, .out = gradients.key_gradient});
}

}  // namespace congru
