#include <cfloat>

#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/loss_formulas.h"
#include "ops/top_formulas.h"

namespace congru::cuda {
namespace {

// A logit with no share in the softmax. It is finite, so that differences from it are never NaN.
constexpr float kExcluded = -FLT_MAX;

// Of one row, by a whole block. `largest` is a floor for the result's. Each thread reads only the columns
// that it would write in a loop of the same shape.
__device__ Normalizer normalizer_of(const float* logits, Index count, float largest) {
  for (Index col = threadIdx.x; col < count; col += kBlock) largest = fmaxf(largest, logits[col]);
  largest = block_max(largest);
  float sum = 0;
  for (Index col = threadIdx.x; col < count; col += kBlock) sum += expf(logits[col] - largest);
  return {largest, block_sum(sum)};
}

__device__ float chance(float logit, Normalizer all) { return expf(logit - all.largest) / all.sum; }

}  // namespace

void masked_softmax(Stream& stream, Matrix scores, Ids lengths) {
  const Index lanes = std::ssize(lengths);
  const Index* staged = stream.stage(lengths);
  block_per_row(stream, scores.rows, "masked_softmax", [=] __device__(Index row) {
    float* values = scores.row(row);
    const Index length = staged[row % lanes];
    const Normalizer all = normalizer_of(values, length, kExcluded);
    for (Index col = threadIdx.x; col < scores.cols; col += kBlock)
      values[col] = col < length ? chance(values[col], all) : 0;
  });
}

void softmax_backward(Stream& stream, ConstMatrix weights, Matrix gradient) {
  block_per_row(stream, weights.rows, "softmax_backward", [=] __device__(Index row) {
    float* values = gradient.row(row);
    float mean = 0;
    for (Index col = threadIdx.x; col < weights.cols; col += kBlock)
      mean += weights.row(row)[col] * values[col];
    mean = block_sum(mean);
    for (Index col = threadIdx.x; col < weights.cols; col += kBlock)
      values[col] = weights.row(row)[col] * (values[col] - mean);
  });
}

void softmax_loss(Stream& stream, Matrix logits, Ids targets, float smoothing, float* losses) {
  const Index* staged = stream.stage(targets);
  const auto classes = static_cast<float>(logits.cols);
  block_per_row(stream, logits.rows, "softmax_loss", [=] __device__(Index row) {
    float* values = logits.row(row);
    const Index target = staged[row];
    const Normalizer all = normalizer_of(values, logits.cols, kExcluded);
    float sum = 0;
    if (smoothing > 0) {
      for (Index col = threadIdx.x; col < logits.cols; col += kBlock) sum += values[col];
      sum = block_sum(sum);
    }
    for (Index col = threadIdx.x; col < logits.cols; col += kBlock) {
      if (col == target)
        losses[row] = cross_entropy(all, smoothed_logit(values[col], sum / classes, smoothing));
      values[col] = chance(values[col], all) - smoothing / classes - (col == target ? 1 - smoothing : 0.0F);
    }
  });
}

// The block finds the row's logits in falling order, equals by column, until one no longer enters the list.
void fold_top(Stream& stream, ConstMatrix logits, Index first_class, bool fresh, Matrix top) {
  const Index entries = top.cols / kTopColumns;
  block_per_row(stream, top.rows, "fold_top", [=] __device__(Index row) {
    const float* values = logits.row(row);
    if (fresh && threadIdx.x == 0) clear_top(top.row(row), entries);
    float last = INFINITY;
    Index last_col = -1;
    while (true) {
      float own = -INFINITY;
      Index own_col = 0;
      for (Index col = threadIdx.x; col < logits.cols; col += kBlock) {
        const bool taken = values[col] > last || (values[col] == last && col <= last_col);
        if (!taken && values[col] > own) own = values[own_col = col];
      }
      last = block_max(own);
      if (!(last > lowest_in_top(top.row(row), entries))) break;
      // A float holds the column exactly, since a range has fewer than 2^24.
      last_col = static_cast<Index>(-block_max(own == last ? -static_cast<float>(own_col) : -INFINITY));
      if (threadIdx.x == 0) insert_in_top(top.row(row), entries, last, first_class + last_col);
    }
  });
}

void fold_logits(Stream& stream, ConstMatrix logits, Index first_class, Ids targets, Matrix folds) {
  const Index* staged = stream.stage(targets);
  block_per_row(stream, logits.rows, "fold_logits", [=] __device__(Index row) {
    const Normalizer part = normalizer_of(logits.row(row), logits.cols, kExcluded);
    if (threadIdx.x == 0) {
      fold_classes(folds.row(row), part, logits.row(row), {first_class, logits.cols}, staged[row]);
    }
  });
}

void sampled_loss(Stream& stream, const SampledLoss& loss) {
  const auto staged = stream.stage(loss.targets, loss.negatives);
  const Index* targets = staged[0];
  const Index* negatives = staged[1];
  block_per_row(stream, loss.logits.rows, "sampled_loss", [=] __device__(Index row) {
    float* values = loss.logits.row(row);
    const float* features = loss.features.row(row);
    const float* vector = loss.target_vectors.row(row);
    for (Index col = threadIdx.x; col < loss.logits.cols; col += kBlock) {
      if (negatives[col] == targets[row]) values[col] = kExcluded;
    }
    float product = 0;
    for (Index col = threadIdx.x; col < loss.features.cols; col += kBlock)
      product += features[col] * vector[col];
    const float target_logit = block_sum(product) + loss.target_offsets[row];

    const Normalizer others = normalizer_of(values, loss.logits.cols, target_logit);
    const Normalizer all = joined(others, {target_logit, 1});
    const float gradient = -others.sum / all.sum;
    for (Index col = threadIdx.x; col < loss.logits.cols; col += kBlock)
      values[col] = chance(values[col], all);
    for (Index col = threadIdx.x; col < loss.features.cols; col += kBlock) {
      loss.feature_gradient.row(row)[col] = gradient * vector[col];
      loss.target_vector_gradient.row(row)[col] = gradient * features[col];
    }
    if (threadIdx.x == 0) {
      loss.losses[row] = cross_entropy(all, target_logit);
      loss.target_offset_gradient[row] = gradient;
    }
  });
}

}  // namespace congru::cuda
