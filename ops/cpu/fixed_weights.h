#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "ops/cpu/kernels.h"

namespace congru::cpu {

// Matrices that no longer change. A product with a few rows takes less time than packing its right factor, so
// such a factor is packed once, for all devices and threads that share this.
class FixedWeights {
 public:
  // Before any device has it. The matrix must outlive it.
  void add(ConstMatrix matrix) { ends_[matrix.data] = matrix.data + matrix.size(); }

  bool has(const float* value) const;
  // The panels of a right factor that is stored transposed, for one block of its depth after the other. Null
  // if it is no part of these matrices, or if the copies would take too much memory.
  const float* panels_of(ConstMatrix right, Index depth_blocks, Device& device, const Kernels& kernels);

 private:
  std::map<const float*, const float*> ends_;  // By where a matrix begins.
  std::mutex mutex_;                           // Guards the rest.
  std::map<std::tuple<const float*, Index, Index, Index>, const float*> panels_;
  std::vector<Memory> memory_;
  std::span<float> room_;
  Index floats_ = 0;
};

}  // namespace congru::cpu
