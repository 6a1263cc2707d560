#pragma once

#include "ops/cuda/stream.h"
#include "ops/device.h"

// Launchers of Congru's own kernels, with the meaning of their namesakes in Device. None uses an atomic, so
// every sum has one order.

namespace congru::cuda {

void zero(Stream& stream, Matrix out);
// Zeroes the rows of a time-major sequence that lie past their lane's length.
void zero_padding(Stream& stream, Matrix sequence, Ids lengths);
void copy(Stream& stream, ConstMatrix in, Matrix out, Write write);
void round_to_bfloat16(Stream& stream, Matrix values);
void round_to_int8(Stream& stream, const Int8Rounding& rounding, Ids ids, Matrix values);
void sum_columns(Stream& stream, ConstMatrix in, float* sums, Write write);
void square_rows(Stream& stream, ConstMatrix in, float* squares);
void gather_rows(Stream& stream, ConstMatrix table, Ids ids, Matrix out);
void scatter_rows(Stream& stream, ConstMatrix in, Ids ids, Matrix table, Write write);
void merge_rows(Stream& stream, ConstMatrix in, Ids order, Ids starts, Matrix out);
void add_rows(Stream& stream, ChosenRows left, ChosenRows right, Matrix out);

// To and from bfloat16. `out_stride` counts those; `in` is contiguous.
void narrow(Stream& stream, ConstMatrix in, void* out, Index out_stride);
void widen(Stream& stream, const void* in, Matrix out);

void elementwise(Stream& stream, const Elementwise& task);
void pool(Stream& stream, const Pooling& pooling);
void pool_backward(Stream& stream, const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient);
void masked_softmax(Stream& stream, Matrix scores, Ids lengths);
void softmax_backward(Stream& stream, ConstMatrix weights, Matrix gradient);
void masked_loss(Stream& stream, Matrix scores, Ids lengths, Ids targets, float* losses);

struct Bfloat16Rows {
  void* data = nullptr;
  Index stride = 0;
};
// Where a loss puts the gradient of a layer's logits.
struct LogitGradient {
  Bfloat16Rows narrow;  // If it is absent, the gradient replaces the logits.
  Matrix bias_parts;    // [bias_part_count, classes]. Its rows add up to the bias's gradient.
};
Index bias_part_count(ConstMatrix logits);
// These do only the part between the products. The layer's logits are still without the bias.
void softmax_loss(Stream& stream, const OutputLayer& layer, Ids targets, float smoothing,
                  const LogitGradient& results);
void sampled_loss(Stream& stream, const SampledLoss& loss, const LogitGradient& results);

void fold_top(Stream& stream, ConstMatrix logits, Index first_class, bool fresh, Matrix top);
void fold_logits(Stream& stream, ConstMatrix logits, Index first_class, Ids targets, Matrix folds);

void dropout(Stream& stream, const Dropout& dropout, ConstMatrix in, Matrix out);
void clipping_scale(Stream& stream, ConstMatrix squares, Clipping clipping, float* scale);
void update(Stream& stream, const Update& update);

}  // namespace congru::cuda
