#pragma once

#include "ops/cpu/fixed_weights.h"
#include "ops/cpu/thread_pool.h"
#include "ops/dense.h"

namespace congru::cpu {

// Cuts a product into blocks whose right factor fits the second-level cache, and shares them among threads.
// Only the cut of the depth affects rounding, and that depends on the depth alone.
class Multiplier {
 public:
  Multiplier(Device& device, const Kernels& kernels, ThreadPool& pool);

  void rely_on(FixedWeights& weights) { fixed_ = &weights; }
  FixedWeights* fixed_weights() const { return fixed_; }

  void multiply(const Product& product);
  void multiply_lanes(const Product& product, Index lanes);

 private:
  // It packs into `room`, unless all of the right factor is `packed`.
  void multiply_part(const Product& product, Range rows, Range cols, float* room,
                     const float* packed = nullptr) const;

  Device& device_;
  FixedWeights* fixed_ = nullptr;
  const Kernels& kernels_;
  ThreadPool& pool_;
  Dense panels_;  // A row for each thread.
};

}  // namespace congru::cpu
