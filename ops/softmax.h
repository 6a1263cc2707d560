#pragma once

#include <optional>
#include <vector>

#include "ops/dense.h"
#include "ops/linear.h"

namespace congru {

// Which of each token's likeliest classes to note.
struct Ranks {
  Index count = 0;
  Index first_class = 0;  // Lower ones count in the softmax, but are not ranked.
};

struct Ranked {
  Index id = 0;
  float logit = 0;
};

// What scoring found for one token, on the host.
class TokenScore {
 public:
  TokenScore(const float* fold, std::span<const float> top) : fold_(fold), top_(top) {}

  float target_logit() const;
  float log_probability(float logit) const;
  float loss() const { return -log_probability(target_logit()); }
  // Fewer than were asked for, if there are no more classes.
  Index ranks() const;
  // From 0, the likeliest. Equals go by id.
  Ranked ranked(Index rank) const;

 private:
  const float* fold_;
  std::span<const float> top_;
};

// The output product, softmax and loss as one operation. It works through the tokens in chunks, so the logits
// of a whole batch never exist at once. Gradients are those of the sum of the losses, and are overwritten.
// Each `train` must be followed by `total_loss`.
class Softmax {
 public:
  // Only `train` smooths the labels. The budget is for the logits of one chunk, and by default the device's.
  explicit Softmax(Device& device, float smoothing = 0, std::optional<Index> logit_budget = {});

  void set_smoothing(float smoothing) { smoothing_ = smoothing; }

  // Over all classes, one a row of `classes`.
  void train(ConstMatrix features, Ids targets, Linear<const float> classes, Matrix feature_gradient,
             Linear<float> class_gradients);

  // `candidates` has a row for each target and then for each negative. Its bias is the class's own, less the
  // log of the class's chance to be drawn.
  void train_sampled(ConstMatrix features, Ids targets, Ids negatives, Linear<const float> candidates,
                     Matrix feature_gradient, Linear<float> candidate_gradients);

  // Over scores that are given, as in Device::masked_loss.
  void train_on_scores(Matrix scores, Ids lengths, Ids targets);

  // Forward only. The classes may come in consecutive ranges, from class 0 on.
  void score(ConstMatrix features, Ids targets, Linear<const float> classes, Index first_class,
             Ranks ranks = {});

  // The sum of the losses since the last `train`, or over all ranges of `score`. It waits for those, but not
  // for work that came after them.
  double total_loss();
  // Of the last `score`, once `total_loss` has been called.
  TokenScore token(Index row) const;

 private:
  // Calls `work` with each chunk of the tokens and room for its logits.
  template <class Work>
  void in_chunks(Index tokens, ConstMatrix weight, Work work);

  Device& device_;
  float smoothing_;
  std::optional<Index> logit_budget_;
  Index losses_download_ = 0;
  Dense logits_;
  Dense results_;  // [tokens, 1] of losses, or [tokens, kFoldColumns] after `score`.
  Dense top_;
  std::vector<float> host_results_;
  std::vector<float> host_top_;
};

}  // namespace congru
