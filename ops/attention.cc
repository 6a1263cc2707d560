#include "ops/attention.h"

namespace congru {

void attention_forward(Device& device, const Attention& pass) {
  const Index lanes = std::ssize(pass.lengths);
  if (lanes == 0) return;
  device.multiply_lanes(
      {.left = pass.queries, .right = pass.keys, .right_transposed = true, .out = pass.weights}, lanes);
  device.masked_softmax(pass.weights, pass.lengths);
  device.multiply_lanes({.left = pass.weights, .right = pass.values, .out = pass.context}, lanes);
}

void attention_backward(Device& device, const Attention& pass, const AttentionGradients& gradients) {
  const Index lanes = std::ssize(pass.lengths);
  if (lanes == 0) return;
  const auto multiply = [&](const Product& product) { device.multiply_lanes(product, lanes); };
  const Matrix scores = gradients.scores;
  multiply(
      {.left = pass.weights, .left_transposed = true, .right = gradients.context, .out = gradients.values});
  multiply({.left = gradients.context, .right = pass.values, .right_transposed = true, .out = scores});
  device.softmax_backward(pass.weights, scores);
  multiply({.left = scores, .right = pass.keys, .out = gradients.queries});
  multiply({.left = scores, .left_transposed = true, .right = pass.queries, .out = gradients.keys});
}

}  // namespace congru
