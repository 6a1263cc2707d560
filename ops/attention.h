#pragma once

#include "ops/device.h"

namespace congru {

// context = softmax(queries * keys^T) * values, within each lane. Every matrix is a time-major sequence over
// the same lanes. The keys and values have `lengths` real steps, and finite padding.
struct Attention {
  Ids lengths;
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix values;
  Matrix context;  // A row for each query.
  Matrix weights;  // [queries, the keys' steps]. Backward needs them.
};

// All but the first are overwritten.
struct AttentionGradients {
  ConstMatrix context;
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix scores;  // As large as the weights, to work in.
};

void attention_forward(Device& device, const Attention& pass);
// After a forward, whose matrices but for the context must still hold the same values.
void attention_backward(Device& device, const Attention& pass, const AttentionGradients& gradients);

}  // namespace congru
