#pragma once

#include "ops/dense.h"

namespace congru {

// Every matrix is a time-major sequence over the same lanes. The keys and values have `lengths` real steps,
// and finite padding.
struct AttentionForward {
  Ids lengths;
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix values;
  Matrix context;  // A row for each query.
};

struct AttentionBackward {
  ConstMatrix context_gradient;
  Matrix query_gradient;  // Added to. The two others are overwritten.
  Matrix key_gradient;
  Matrix value_gradient;
};

// context = softmax(queries * keys^T) * values, within each lane.
class Attention {
 public:
  explicit Attention(Device& device) : device_(device), weights_(device), weight_gradient_(device) {}

  void forward(const AttentionForward& pass);
  // After a forward, whose arguments must still hold the same values.
  void backward(const AttentionForward& pass, const AttentionBackward& gradients);

 private:
  Device& device_;
  Dense weights_;  // [queries, the keys' steps]
  Dense weight_gradient_;
};

}  // namespace congru
