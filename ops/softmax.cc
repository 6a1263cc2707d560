#include "ops/softmax.h"

#include <algorithm>

#include "ops/loss_formulas.h"
#include "ops/top_formulas.h"

namespace congru {
namespace {

Ids part(Ids ids, Range range) { return ids.subspan(range.first, range.count); }

template <class T>
Linear<T> part(Linear<T> layer, Range range) {
  return {layer.weight.row_range(range), layer.bias + range.first};
}

Write write_for(Range chunk) { return chunk.first == 0 ? Write::kAssign : Write::kAdd; }

}  // namespace

float TokenScore::target_logit() const { return fold_[kFoldTargetLogit]; }

float TokenScore::log_probability(float logit) const {
  return -cross_entropy({fold_[kFoldLargest], fold_[kFoldSum]}, logit);
}

Index TokenScore::ranks() const {
  Index count = std::ssize(top_) / kTopColumns;
  while (count > 0 && ranked(count - 1).logit == -INFINITY) --count;
  return count;
}

Ranked TokenScore::ranked(Index rank) const {
  const float* entry = &top_[rank * kTopColumns];
  return {class_in_top(entry), entry[kTopLogit]};
}

Softmax::Softmax(Device& device, float smoothing, std::optional<Index> logit_budget)
    : device_(device),
      smoothing_(smoothing),
      logit_budget_(logit_budget),
      logits_(device),
      results_(device),
      top_(device) {}

template <class Work>
void Softmax::in_chunks(Index tokens, ConstMatrix weight, Work work) {
  const Index classes = weight.rows;
  // Rows start on a cache line, and an odd count of lines keeps a column from falling into a few cache sets.
  constexpr Index kLine = 16;
  const Index stride = (divide_up(classes, kLine) | 1) * kLine;
  const Index budget = logit_budget_.value_or(device_.logit_budget(weight.size()));
  const Index most = std::max(kFewestChunkTokens, budget / stride);
  // No tokens still make one chunk, which zeroes the gradients.
  const Index chunks = std::max<Index>(1, divide_up(tokens, most));
  float* const logits = logits_.room_for(device_.logit_rows(divide_up(tokens, chunks)), stride).data;
  for (Index index = 0; index < chunks; ++index) {
    const Range rows = share(tokens, chunks, index);
    work(rows, Matrix{logits, rows.count, classes, stride});
  }
}

void Softmax::train(ConstMatrix features, Ids targets, Linear<const float> classes, Matrix feature_gradient,
                    Linear<float> class_gradients) {
  const Matrix losses = results_.resize(features.rows, 1);
  in_chunks(features.rows, classes.weight, [&](Range rows, Matrix logits) {
    device_.softmax_loss({features.row_range(rows), classes, logits, losses.row(rows.first),
                          feature_gradient.row_range(rows), class_gradients, write_for(rows)},
                         part(targets, rows), smoothing_);
  });
  losses_download_ = results_.begin_download(host_results_);
}

void Softmax::train_sampled(ConstMatrix features, Ids targets, Ids negatives, Linear<const float> candidates,
                            Matrix feature_gradient, Linear<float> candidate_gradients) {
  const Matrix losses = results_.resize(features.rows, 1);
  const Range drawn{features.rows, std::ssize(negatives)};
  in_chunks(features.rows, candidates.weight.row_range(drawn), [&](Range rows, Matrix logits) {
    device_.sampled_loss(
        {.layer = {features.row_range(rows), part(candidates, drawn), logits, losses.row(rows.first),
                   feature_gradient.row_range(rows), part(candidate_gradients, drawn), write_for(rows)},
         .targets = part(targets, rows),
         .negatives = negatives,
         .target_vectors = candidates.weight.row_range(rows),
         .target_offsets = candidates.bias + rows.first,
         .target_vector_gradient = candidate_gradients.weight.row_range(rows),
         .target_offset_gradient = candidate_gradients.bias + rows.first});
  });
  losses_download_ = results_.begin_download(host_results_);
}

void Softmax::train_on_scores(Matrix scores, Ids lengths, Ids targets) {
  device_.masked_loss(scores, lengths, targets, results_.resize(scores.rows, 1).data);
  losses_download_ = results_.begin_download(host_results_);
}

void Softmax::score(ConstMatrix features, Ids targets, Linear<const float> classes, Index first_class,
                    Ranks ranks) {
  const Matrix folds = results_.resize(features.rows, kFoldColumns);
  const Matrix top = top_.resize(features.rows, ranks.count * kTopColumns);
  const Index unranked = std::clamp<Index>(ranks.first_class - first_class, 0, classes.weight.rows);
  in_chunks(features.rows, classes.weight, [&](Range rows, Matrix logits) {
    linear_forward(device_, classes, features.row_range(rows), logits);
    device_.fold_logits(logits, first_class, part(targets, rows), folds.row_range(rows));
    if (top.empty()) return;
    device_.fold_top(logits.col_range({unranked, logits.cols - unranked}), first_class + unranked,
                     first_class == 0, top.row_range(rows));
  });
}

double Softmax::total_loss() {
  const bool scored = results_.cols() == kFoldColumns;
  if (scored) {
    results_.download(host_results_);
    top_.download(host_top_);
    device_.wait();
  } else {
    device_.finish_download(losses_download_);
  }
  double total = 0;
  for (Index row = 0; row < results_.rows(); ++row) total += scored ? token(row).loss() : host_results_[row];
  return total;
}

TokenScore Softmax::token(Index row) const {
  return {&host_results_[row * kFoldColumns], std::span(host_top_).subspan(row * top_.cols(), top_.cols())};
}

}  // namespace congru
