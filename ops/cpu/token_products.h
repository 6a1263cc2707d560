#pragma once

#include <unordered_map>

#include "ops/dense.h"
#include "ops/linear.h"

namespace congru::cpu {

// A layer with fixed weights, whose inputs are the vectors of tokens. It keeps the outputs of those that it
// has met, and knows them again by their values.
class TokenProducts {
 public:
  explicit TokenProducts(Device& device) : device_(device), kept_(device) {}

  // As linear_forward, always with the same layer.
  void forward(Linear<const float> layer, ConstMatrix in, Matrix out);

 private:
  Device& device_;
  std::unordered_map<std::uint64_t, Index> rows_by_hash_;
  Dense kept_;  // Each row has an output, and then its input.
  Index used_ = 0;
  std::vector<std::uint64_t> hashes_;
  std::vector<Index> rows_;
};

}  // namespace congru::cpu
