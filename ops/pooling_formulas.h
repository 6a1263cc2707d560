#pragma once

#include "ops/pooling.h"

// Some columns of one lane, for every back end.

namespace congru {

CONGRU_HOST_DEVICE inline void pool_lane(const Pooling& pooling, Index lane, Index length, Range cols) {
  float* pooled = pooling.pooled.row(lane);
  for (Index col = cols.first; col < cols.end(); ++col) pooled[col] = pooling.sequence.row(lane)[col];
  for (Index time = 1; time < length; ++time) {
    const float* values = pooling.sequence.row(time * pooling.pooled.rows + lane);
    for (Index col = cols.first; col < cols.end(); ++col) {
      const float larger = values[col] > pooled[col] ? values[col] : pooled[col];
      pooled[col] = pooling.kind == Pool::kMax ? larger : pooled[col] + values[col];
    }
  }
  if (pooling.kind != Pool::kMean) return;
  for (Index col = cols.first; col < cols.end(); ++col) pooled[col] /= static_cast<float>(length);
}

// Of equal maxima the first takes the gradient, and leaves a zero for the others.
CONGRU_HOST_DEVICE inline void unpool_lane(const Pooling& pooling, Index lane, Index length, Range cols,
                                           Matrix pooled_gradient, Matrix sequence_gradient) {
  float* left = pooled_gradient.row(lane);
  for (Index time = 0; time < length; ++time) {
    const Index row = time * pooling.pooled.rows + lane;
    for (Index col = cols.first; col < cols.end(); ++col) {
      if (pooling.kind == Pool::kMean) {
        sequence_gradient.row(row)[col] += left[col] / static_cast<float>(length);
      } else if (pooling.sequence.row(row)[col] == pooling.pooled.row(lane)[col]) {
        sequence_gradient.row(row)[col] += left[col];
        left[col] = 0;
      }
    }
  }
}

}  // namespace congru
