#pragma once

#include <vector>

#include "ops/dense.h"
#include "ops/linear.h"

namespace congru {

// The output product, softmax and loss as one operation. It works through the tokens in chunks, so the logits
// of a whole batch never exist at once. Gradients are those of the sum of the losses, and are overwritten.
class Softmax {
 public:
  explicit Softmax(Device& device);

  // Over all classes, one a row of `classes`.
  void train(ConstMatrix features, Ids targets, Linear<const float> classes, Matrix feature_gradient,
             Linear<float> class_gradients);

  // `candidates` has a row for each target and then for each negative. Its bias is the class's own, less the
  // log of the class's chance to be drawn.
  void train_sampled(ConstMatrix features, Ids targets, Ids negatives, Linear<const float> candidates,
                     Matrix feature_gradient, Linear<float> candidate_gradients);

  // Forward only. The classes may come in consecutive ranges, from class 0 on.
  void score(ConstMatrix features, Ids targets, Linear<const float> classes, Index first_class);

  // The sum of the losses since the last `train`, or over all ranges of `score`. It waits for the device.
  double total_loss();

 private:
  // Calls `work` with each chunk of the tokens and room for its logits.
  template <class Work>
  void in_chunks(Index tokens, Index classes, Work work);

  Device& device_;
  Dense logits_;
  Dense results_;  // [tokens, 1] of losses, or [tokens, kFoldColumns] after `score`.
  std::vector<float> host_results_;
};

}  // namespace congru
