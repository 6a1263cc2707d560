#pragma once

#include "ops/cuda/kernels.h"
#include "ops/cuda/products.h"
#include "ops/padding.h"

namespace congru::cuda {

// Trains an output layer. The logits are far larger than all else here, so only four launches touch them. The
// softmax adds the bias, sums the bias's gradient, and writes the logits' gradient in the type that the
// products read.
class OutputTrainer {
 public:
  OutputTrainer(Device& device, Queue& queue, Products& products)
      : queue_(queue),
        products_(products),
        features_(device),
        weights_(device),
        bias_(device),
        narrow_gradient_(device),
        bias_parts_(device) {}

  // If the number of tokens varies from step to step, the products get padded ones.
  void set_tokens_vary(bool vary) { tokens_vary_ = vary; }
  Index logit_rows(Index tokens) const { return tokens_vary_ ? padded_size(tokens) : tokens; }

  void softmax_loss(const OutputLayer& layer, Ids targets, float smoothing);
  void sampled_loss(const SampledLoss& loss);

 private:
  // `softmax` launches the kernel that turns the logits into their gradient.
  template <class Softmax>
  void train(const OutputLayer& layer, Write feature_write, const Softmax& softmax);
  const float* padded_bias(const float* bias, Index classes, Index cols);

  Queue& queue_;
  Products& products_;
  bool tokens_vary_ = false;
  Dense features_;
  Dense weights_;
  Dense bias_;
  Dense narrow_gradient_;
  Dense bias_parts_;
};

}  // namespace congru::cuda
