#pragma once

#include <array>

#include "ops/cuda/queue.h"
#include "ops/gru.h"

// The persistent kernels: all time steps of one GRU layer in one launch, with the recurrent weights in
// registers throughout. They compute in float32, and a lane's results do not depend on the other lanes.

namespace congru::cuda {

// One layer's pass. A buffer of "each direction" holds all rows of the forward one, then those of the
// reverse.
struct Recurrence {
  int hidden = 0;
  int directions = 1;
  int lanes = 0;
  int steps = 0;
  int gate_stride = 0;                            // Of the buffers with 3 * hidden columns.
  int state_stride = 0;                           // Of those with `hidden`.
  std::array<GruCell<const float>, 2> weights{};  // By direction.
  ConstMatrix initial_state;                      // [lanes, directions * hidden], or absent for zeros.
  Matrix final_state;                             // Likewise, or absent.
  float* output = nullptr;                        // [rows, directions * hidden]
  // [rows, 3 * hidden] for each direction. Forward finds the input's products here, without the bias. In
  // training it leaves the gates' values, which backward replaces with the gradients of those products.
  float* gates = nullptr;
  // What else backward needs, [rows, hidden] for each direction. Null if no backward follows.
  float* earlier_states = nullptr;
  float* recurrent_candidates = nullptr;
};

struct RecurrenceGradients {
  const float* output = nullptr;
  ConstMatrix final_state;  // May be absent.
  Matrix initial_state;     // Likewise.
  // Results for each direction: the gradients of the state's products, [rows, 3 * hidden], and each lane's
  // part of the gradients of the biases, [lanes, directions * 6 * hidden].
  float* recurrent_gates = nullptr;
  float* bias_parts = nullptr;
};

// How many of the kernels' teams of threads the stream's GPU runs at once for a layer of that width. A team
// takes a few lanes through all their steps. 0 means that the GPU cannot run such a layer.
Index resident_teams(const Stream& stream, Index hidden);

// Beyond this many lanes, cuDNN should be faster.
Index most_persistent_lanes(const Stream& stream, const GruShape& shape);

// `lengths` is as in GruForward, and `teams` is from `resident_teams`. Results are zero at padding.
void recur_forward(Queue& queue, const Recurrence& layer, Ids lengths, Index teams);
void recur_backward(Queue& queue, const Recurrence& layer, const RecurrenceGradients& gradients, Ids lengths,
                    Index teams);

}  // namespace congru::cuda
