#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/cuda/probability.cuh"
#include "ops/top_formulas.h"

namespace congru::cuda {
namespace {

// Of one row, by a whole block. Each thread reads only the columns that it would write in a loop of the same
// shape.
__device__ Normalizer normalizer_of(const float* logits, Index count) {
  float largest = kExcluded;
  for (Index col = threadIdx.x; col < count; col += blockDim.x) largest = fmaxf(largest, logits[col]);
  largest = block_max(largest);
  float sum = 0;
  for (Index col = threadIdx.x; col < count; col += blockDim.x) sum += expf(logits[col] - largest);
  return {largest, block_sum(sum)};
}

}  // namespace

void masked_softmax(Queue& queue, Matrix scores, Ids lengths) {
  const Index lanes = std::ssize(lengths);
  const Index* staged = queue.stage(lengths);
  block_per_row(queue, scores.rows, scores.cols, "masked_softmax", [=] __device__(Index row) {
    float* values = scores.row(row);
    const Index length = staged[row % lanes];
    const Normalizer all = normalizer_of(values, length);
    for (Index col = threadIdx.x; col < scores.cols; col += blockDim.x)
      values[col] = col < length ? probability(values[col], all) : 0;
  });
}

void softmax_backward(Queue& queue, ConstMatrix weights, Matrix gradient) {
  block_per_row(queue, weights.rows, weights.cols, "softmax_backward", [=] __device__(Index row) {
    float* values = gradient.row(row);
    float mean = 0;
    for (Index col = threadIdx.x; col < weights.cols; col += blockDim.x)
      mean += weights.row(row)[col] * values[col];
    mean = block_sum(mean);
    for (Index col = threadIdx.x; col < weights.cols; col += blockDim.x)
      values[col] = weights.row(row)[col] * (values[col] - mean);
  });
}

void masked_loss(Queue& queue, Matrix scores, Ids lengths, Ids targets, float* losses) {
  const Index* own_lengths = queue.stage(lengths);
  const Index* own_targets = queue.stage(targets);
  block_per_row(queue, scores.rows, scores.cols, "masked_loss", [=] __device__(Index row) {
    float* values = scores.row(row);
    const Normalizer all = normalizer_of(values, own_lengths[row]);
    for (Index col = threadIdx.x; col < scores.cols; col += blockDim.x) {
      const bool is_target = col == own_targets[row];
      if (is_target) losses[row] = cross_entropy(all, values[col]);
      values[col] = col < own_lengths[row] ? probability(values[col], all) - (is_target ? 1.0F : 0.0F) : 0;
    }
  });
}

// The block finds the row's logits in falling order, equals by column, until one no longer enters the list.
void fold_top(Queue& queue, ConstMatrix logits, Index first_class, bool fresh, Matrix top) {
  const Index entries = top.cols / kTopColumns;
  block_per_row(queue, logits.rows, logits.cols, "fold_top", [=] __device__(Index row) {
    const float* values = logits.row(row);
    if (fresh && threadIdx.x == 0) clear_top(top.row(row), entries);
    float last = INFINITY;
    Index last_col = -1;
    while (true) {
      float own = -INFINITY;
      Index own_col = 0;
      for (Index col = threadIdx.x; col < logits.cols; col += blockDim.x) {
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

void fold_logits(Queue& queue, ConstMatrix logits, Index first_class, Ids targets, Matrix folds) {
  const Index* staged = queue.stage(targets);
  block_per_row(queue, logits.rows, logits.cols, "fold_logits", [=] __device__(Index row) {
    const Normalizer part = normalizer_of(logits.row(row), logits.cols);
    if (threadIdx.x == 0) {
      fold_classes(folds.row(row), part, logits.row(row), {first_class, logits.cols}, staged[row]);
    }
  });
}

}  // namespace congru::cuda
