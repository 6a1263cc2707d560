#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/int8_formula.h"
#include "ops/pooling_formulas.h"

namespace congru::cuda {
namespace {

__device__ void put(float value, float& to, Write write) { to = write == Write::kAdd ? to + value : value; }

// A block takes a warp's width of columns, and its warps take turns at the rows.
__global__ void column_sums(ConstMatrix in, float* sums, Write write) {
  __shared__ float parts[kWarp][kWarp];
  const Index col = Index{blockIdx.x} * kWarp + threadIdx.x;
  float sum = 0;
  for (Index row = threadIdx.y; col < in.cols && row < in.rows; row += kWarp) sum += in.row(row)[col];
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || col >= in.cols) return;
  for (int part = 1; part < kWarp; ++part) sum += parts[part][threadIdx.x];
  put(sum, sums[col], write);
}

}  // namespace

void zero(Stream& stream, Matrix out) {
  each_element(stream, out.rows, out.cols, "zero",
               [=] __device__(Index row, Index col) { out.row(row)[col] = 0; });
}

void zero_padding(Stream& stream, Matrix sequence, Ids lengths) {
  const Index lanes = std::ssize(lengths);
  if (lanes == 0) return;
  const Index* staged = stream.stage(lengths);
  each_element(stream, sequence.rows, sequence.cols, "zero_padding", [=] __device__(Index row, Index col) {
    if (row / lanes >= staged[row % lanes]) sequence.row(row)[col] = 0;
  });
}

void copy(Stream& stream, ConstMatrix in, Matrix out, Write write) {
  each_element(stream, in.rows, in.cols, "copy",
               [=] __device__(Index row, Index col) { put(in.row(row)[col], out.row(row)[col], write); });
}

void sum_columns(Stream& stream, ConstMatrix in, float* sums, Write write) {
  if (in.cols == 0) return;
  launch(stream, "sum_columns", divide_up(in.cols, kWarp), dim3(kWarp, kWarp), column_sums, in, sums, write);
}

void square_rows(Stream& stream, ConstMatrix in, float* squares) {
  block_per_row(stream, in, "square_rows", [=] __device__(Index row) {
    float sum = 0;
    for (Index col = threadIdx.x; col < in.cols; col += blockDim.x)
      sum += in.row(row)[col] * in.row(row)[col];
    sum = block_sum(sum);
    if (threadIdx.x == 0) squares[row] = sum;
  });
}

void gather_rows(Stream& stream, ConstMatrix table, Ids ids, Matrix out) {
  const Index* staged = stream.stage(ids);
  each_element(stream, out.rows, out.cols, "gather_rows",
               [=] __device__(Index row, Index col) { out.row(row)[col] = table.row(staged[row])[col]; });
}

void scatter_rows(Stream& stream, ConstMatrix in, Ids ids, Matrix table, Write write) {
  const Index* staged = stream.stage(ids);
  each_element(stream, in.rows, in.cols, "scatter_rows", [=] __device__(Index row, Index col) {
    put(in.row(row)[col], table.row(staged[row])[col], write);
  });
}

void merge_rows(Stream& stream, ConstMatrix in, Ids order, Ids starts, Matrix out) {
  const auto staged = stream.stage(order, starts);
  const Index* entries = staged[0];
  const Index* firsts = staged[1];
  each_element(stream, out.rows, out.cols, "merge_rows", [=] __device__(Index row, Index col) {
    // A frequent id has thousands of entries, so their loads must overlap. They are still added in order.
    constexpr int kTogether = 16;
    const Index end = firsts[row + 1];
    Index entry = firsts[row];
    float sum = in.row(entries[entry++])[col];
    for (; entry + kTogether <= end; entry += kTogether) {
      float values[kTogether];
#pragma unroll
      for (int at = 0; at < kTogether; ++at) values[at] = in.row(entries[entry + at])[col];
      for (const float value : values) sum += value;
    }
    for (; entry < end; ++entry) sum += in.row(entries[entry])[col];
    out.row(row)[col] = sum;
  });
}

void add_rows(Stream& stream, ChosenRows left, ChosenRows right, Matrix out) {
  const auto staged = stream.stage(left.rows, right.rows);
  const Index* left_rows = staged[0];
  const Index* right_rows = staged[1];
  const ConstMatrix one = left.values;
  const ConstMatrix other = right.values;
  each_element(stream, out.rows, out.cols, "add_rows", [=] __device__(Index row, Index col) {
    float sum = left_rows[row] >= 0 ? one.row(left_rows[row])[col] : other.row(right_rows[row])[col];
    if (left_rows[row] >= 0 && right_rows[row] >= 0) sum += other.row(right_rows[row])[col];
    out.row(row)[col] = sum;
  });
}

void round_to_int8(Stream& stream, const Int8Rounding& rounding, Ids ids, Matrix values) {
  const Index* staged = ids.empty() ? nullptr : stream.stage(ids);
  each_element(stream, values.rows, divide_up(values.cols, kInt8Block), "round_to_int8",
               [=] __device__(Index row, Index block) {
                 round_block_to_int8(rounding, staged == nullptr ? 0 : staged[row], values.row(row),
                                     values.cols, block);
               });
}

void pool(Stream& stream, const Pooling& pooling) {
  const Index* lengths = stream.stage(pooling.lengths);
  each_element(stream, pooling.pooled.rows, pooling.pooled.cols, "pool",
               [=] __device__(Index lane, Index col) {
                 pool_lane(pooling, lane, lengths[lane], {col, 1});
               });
}

void pool_backward(Stream& stream, const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) {
  const Index* lengths = stream.stage(pooling.lengths);
  each_element(stream, pooling.pooled.rows, pooling.pooled.cols, "pool_backward",
               [=] __device__(Index lane, Index col) {
                 unpool_lane(pooling, lane, lengths[lane], {col, 1}, pooled_gradient, sequence_gradient);
               });
}

}  // namespace congru::cuda
