#include "ops/softmax.h"

#include <algorithm>

#include "ops/loss_formulas.h"

namespace congru {
namespace {

Ids part(Ids ids, Range range) { return ids.subspan(range.first, range.count); }

template <class T>
Linear<T> part(Linear<T> layer, Range range) {
  return {layer.weight.row_range(range), layer.bias + range.first};
}

Write write_for(Range chunk) { return chunk.first == 0 ? Write::kAssign : Write::kAdd; }

}  // namespace

Softmax::Softmax(Device& device) : device_(device), logits_(device), results_(device) {}

template <class Work>
void Softmax::in_chunks(Index tokens, Index classes, Work work) {
  // Rows start on a cache line, and an odd count of lines keeps a column from falling into a few cache sets.
  constexpr Index kLine = 16;
  const Index stride = (divide_up(classes, kLine) | 1) * kLine;
  const Index most = std::max(kFewestChunkTokens, device_.logit_budget() / stride);
  // No tokens still make one chunk, which zeroes the gradients.
  const Index chunks = std::max<Index>(1, divide_up(tokens, most));
  logits_.resize(0, 0);
  float* const logits = logits_.resize(divide_up(tokens, chunks), stride).data;
  for (Index index = 0; index < chunks; ++index) {
    const Range rows = share(tokens, chunks, index);
    work(rows, Matrix{logits, rows.count, classes, stride});
  }
}

void Softmax::train(ConstMatrix features, Ids targets, Linear<const float> classes, Matrix feature_gradient,
                    Linear<float> class_gradients) {
  const Matrix losses = results_.resize(features.rows, 1);
  in_chunks(features.rows, classes.weight.rows, [&](Range rows, Matrix logits) {
    linear_forward(device_, classes, features.row_range(rows), logits);
    device_.softmax_loss(logits, part(targets, rows), losses.row(rows.first));
    linear_backward(device_, classes.weight, logits, feature_gradient.row_range(rows), Write::kAssign);
    linear_gradients(device_, features.row_range(rows), logits, class_gradients, write_for(rows));
  });
}

void Softmax::train_sampled(ConstMatrix features, Ids targets, Ids negatives, Linear<const float> candidates,
                            Matrix feature_gradient, Linear<float> candidate_gradients) {
  const Matrix losses = results_.resize(features.rows, 1);
  const Range drawn{features.rows, std::ssize(negatives)};
  in_chunks(features.rows, drawn.count, [&](Range rows, Matrix logits) {
    linear_forward(device_, part(candidates, drawn), features.row_range(rows), logits);
    device_.sampled_loss({.targets = part(targets, rows),
                          .negatives = negatives,
                          .features = features.row_range(rows),
                          .target_vectors = candidates.weight.row_range(rows),
                          .target_offsets = candidates.bias + rows.first,
                          .logits = logits,
                          .losses = losses.row(rows.first),
                          .feature_gradient = feature_gradient.row_range(rows),
                          .target_vector_gradient = candidate_gradients.weight.row_range(rows),
                          .target_offset_gradient = candidate_gradients.bias + rows.first});
    linear_backward(device_, candidates.weight.row_range(drawn), logits, feature_gradient.row_range(rows),
                    Write::kAdd);
    linear_gradients(device_, features.row_range(rows), logits, part(candidate_gradients, drawn),
                     write_for(rows));
  });
}

void Softmax::score(ConstMatrix features, Ids targets, Linear<const float> classes, Index first_class) {
  const Matrix folds = results_.resize(features.rows, kFoldColumns);
  in_chunks(features.rows, classes.weight.rows, [&](Range rows, Matrix logits) {
    linear_forward(device_, classes, features.row_range(rows), logits);
    device_.fold_logits(logits, first_class, part(targets, rows), folds.row_range(rows));
  });
}

double Softmax::total_loss() {
  results_.download(host_results_);
  device_.wait();
  const ConstMatrix results{host_results_.data(), results_.rows(), results_.cols()};
  double total = 0;
  for (Index token = 0; token < results.rows; ++token) {
    const float* row = results.row(token);
    total +=
        results.cols == 1 ? *row : cross_entropy({row[kFoldLargest], row[kFoldSum]}, row[kFoldTargetLogit]);
  }
  return total;
}

}  // namespace congru
