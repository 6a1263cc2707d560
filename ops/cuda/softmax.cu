#include <cfloat>

#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/loss_formulas.h"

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

void softmax_loss(Stream& stream, Matrix logits, Ids targets, float* losses) {
  const Index* staged = stream.stage(targets);
  block_per_row(stream, logits.rows, "softmax_loss", [=] __device__(Index row) {
    float* values = logits.row(row);
    const Index target = staged[row];
    const Normalizer all = normalizer_of(values, logits.cols, kExcluded);
    for (Index col = threadIdx.x; col < logits.cols; col += kBlock) {
      if (col == target) losses[row] = cross_entropy(all, values[col]);
      values[col] = chance(values[col], all) - (col == target ? 1.0F : 0.0F);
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
