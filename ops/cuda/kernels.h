#pragma once

#include "ops/cuda/queue.h"
#include "ops/device.h"

// Launchers of Congru's own kernels, with the meaning of their namesakes in Device. None uses an atomic, so
// every sum has one order.

namespace congru::cuda {

// Zeroes the rows of a time-major sequence that lie past their lane's length.
void zero_padding(Queue& queue, Matrix sequence, Ids lengths);
void round_to_bfloat16(Queue& queue, Matrix values);
void round_to_int8(Queue& queue, const Int8Rounding& rounding, Ids ids, Matrix values);
void sum_columns(Queue& queue, ConstMatrix in, float* sums, Write write);
void square_rows(Queue& queue, ConstMatrix in, float* squares);
void gather_rows(Queue& queue, ConstMatrix table, Ids ids, Matrix out);
void scatter_rows(Queue& queue, ConstMatrix in, Ids ids, Matrix table, Write write);
void merge_rows(Queue& queue, ConstMatrix in, Ids order, Ids starts, Matrix out);
void add_rows(Queue& queue, ChosenRows left, ChosenRows right, Matrix out);

void elementwise(Queue& queue, const Elementwise& task);
void pool(Queue& queue, const Pooling& pooling);
void pool_backward(Queue& queue, const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient);
void masked_softmax(Queue& queue, Matrix scores, Ids lengths);
void softmax_backward(Queue& queue, ConstMatrix weights, Matrix gradient);
void masked_loss(Queue& queue, Matrix scores, Ids lengths, Ids targets, float* losses);

// What the softmax between an output layer's products works on. Every row is whole, aligned quads of floats.
struct LogitWork {
  ConstMatrix logits;  // Still without the bias.
  const float* bias = nullptr;
  Values gradient;    // It may replace the logits. Its rows and columns beyond theirs become zeros.
  Matrix bias_parts;  // [bias_part_count, the gradient's columns]. Its rows add up to the bias's gradient.
};
Index bias_part_count(ConstMatrix logits);
void softmax_loss(Queue& queue, const OutputLayer& layer, Ids targets, float smoothing,
                  const LogitWork& work);
void sampled_loss(Queue& queue, const SampledLoss& loss, const LogitWork& work);

void fold_top(Queue& queue, ConstMatrix logits, Index first_class, bool fresh, Matrix top);
void fold_logits(Queue& queue, ConstMatrix logits, Index first_class, Ids targets, Matrix folds);

void dropout(Queue& queue, const Dropout& dropout, ConstMatrix in, Matrix out);
void clipping_scale(Queue& queue, ConstMatrix squares, Clipping clipping, float* scale);
void update(Queue& queue, const Update& update);

}  // namespace congru::cuda
