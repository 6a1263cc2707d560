#pragma once

#include <cmath>

#include "ops/matrix.h"

// The scalar half of a softmax, for every back end. The back end supplies the sums over a row.

namespace congru {

// The sum of exp(logit) over some classes, as sum * exp(largest), which cannot overflow.
struct Normalizer {
  float largest;
  float sum;
};

CONGRU_HOST_DEVICE inline Normalizer joined(Normalizer a, Normalizer b) {
  const float largest = a.largest > b.largest ? a.largest : b.largest;
  return {largest, a.sum * expf(a.largest - largest) + b.sum * expf(b.largest - largest)};
}

CONGRU_HOST_DEVICE inline float cross_entropy(Normalizer all, float target_logit) {
  return logf(all.sum) + (all.largest - target_logit);
}

// With label smoothing, that share of the target is spread evenly over all classes.
CONGRU_HOST_DEVICE inline float smoothed_logit(float target_logit, float mean_logit, float smoothing) {
  return target_logit + smoothing * (mean_logit - target_logit);
}

// The columns in which Device::fold_logits keeps each row's progress.
enum FoldColumn { kFoldLargest, kFoldSum, kFoldTargetLogit, kFoldColumns };

// Adds the `logits` of some `classes`, whose normalizer is `part`, to one row's `fold`.
CONGRU_HOST_DEVICE inline void fold_classes(float* fold, Normalizer part, const float* logits, Range classes,
                                            Index target) {
  const Normalizer all = classes.first == 0 ? part : joined({fold[kFoldLargest], fold[kFoldSum]}, part);
  fold[kFoldLargest] = all.largest;
  fold[kFoldSum] = all.sum;
  if (target >= classes.first && target < classes.end()) {
    fold[kFoldTargetLogit] = logits[target - classes.first];
  }
}

}  // namespace congru
