#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"
#include "ops/int8_formula.h"
#include "ops/pooling_formulas.h"

namespace congru::cuda {
namespace {

struct ColumnSums {
  ConstMatrix in;
  float* sums;
  Write write;
};

// A block takes a warp's width of columns at a time, and its warps take turns at the rows.
__global__ void __launch_bounds__(kWarp* kWarp) column_sums(Staged<ColumnSums> staged) {
  __shared__ float parts[kWarp][kWarp];
  const auto [in, sums, write] = *staged.data;
  for (Index first = Index{blockIdx.x} * kWarp; first < in.cols; first += Index{gridDim.x} * kWarp) {
    const Index col = first + threadIdx.x;
    float sum = 0;
    for (Index row = threadIdx.y; col < in.cols && row < in.rows; row += kWarp) sum += in.row(row)[col];
    parts[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && col < in.cols) {
      for (int part = 1; part < kWarp; ++part) sum += parts[part][threadIdx.x];
      sums[col] = write == Write::kAdd ? sums[col] + sum : sum;
    }
    if (first + Index{gridDim.x} * kWarp < in.cols) __syncthreads();
  }
}

}  // namespace

void zero_padding(Queue& queue, Matrix sequence, Ids lengths) {
  const Index lanes = std::ssize(lengths);
  if (lanes == 0) return;
  const Index* staged = queue.stage(lengths);
  each_quad(queue, sequence, "zero_padding", [=] __device__(Index row, Index col) {
    if (row / lanes >= staged[row % lanes]) put_quad({}, sequence, row, col);
  });
}

void sum_columns(Queue& queue, ConstMatrix in, float* sums, Write write) {
  if (in.cols == 0) return;
  launch(queue, "sum_columns", any_grid(divide_up(in.cols, kWarp)), dim3(kWarp, kWarp), column_sums,
         ColumnSums{in, sums, write});
}

void square_rows(Queue& queue, ConstMatrix in, float* squares) {
  block_per_row(queue, in.rows, divide_up(in.cols, kQuad), "square_rows", [=] __device__(Index row) {
    float sum = 0;
    for (Index col = threadIdx.x * kQuad; col < in.cols; col += blockDim.x * kQuad) {
      const Quad quad = load_quad(in, row, col);
      each_in_quad([&](int place) { sum += quad.at[place] * quad.at[place]; });
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) squares[row] = sum;
  });
}

void gather_rows(Queue& queue, ConstMatrix table, Ids ids, Matrix out) {
  const Index* staged = queue.stage(ids);
  each_quad(queue, out, "gather_rows", [=] __device__(Index row, Index col) {
    put_quad(load_quad(table, staged[row], col), out, row, col);
  });
}

void scatter_rows(Queue& queue, ConstMatrix in, Ids ids, Matrix table, Write write) {
  const Index* staged = queue.stage(ids);
  each_quad(queue, in, "scatter_rows", [=] __device__(Index row, Index col) {
    put_quad(load_quad(in, row, col), table, staged[row], col, write);
  });
}

// A frequent id has thousands of entries, and its threads take longest. So each has only one column.
void merge_rows(Queue& queue, ConstMatrix in, Ids order, Ids starts, Matrix out) {
  const Index* entries = queue.stage(order);
  const Index* firsts = queue.stage(starts);
  each_element(queue, out, "merge_rows", [=] __device__(Index row, Index col) {
    // Their loads overlap, but they are still added in order.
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

void add_rows(Queue& queue, ChosenRows left, ChosenRows right, Matrix out) {
  const Index* left_rows = queue.stage(left.rows);
  const Index* right_rows = queue.stage(right.rows);
  const ConstMatrix one = left.values;
  const ConstMatrix other = right.values;
  each_quad(queue, out, "add_rows", [=] __device__(Index row, Index col) {
    Quad sum =
        left_rows[row] >= 0 ? load_quad(one, left_rows[row], col) : load_quad(other, right_rows[row], col);
    if (left_rows[row] >= 0 && right_rows[row] >= 0) sum = sum + load_quad(other, right_rows[row], col);
    put_quad(sum, out, row, col);
  });
}

void round_to_int8(Queue& queue, const Int8Rounding& rounding, Ids ids, Matrix values) {
  const Index* staged = queue.stage(ids);
  each_part(queue, values, kInt8Block, "round_to_int8", [=] __device__(Index row, Index col) {
    round_block_to_int8(rounding, staged == nullptr ? 0 : staged[row], values.row(row), values.cols,
                        col / kInt8Block);
  });
}

void pool(Queue& queue, const Pooling& pooling) {
  const Index* lengths = queue.stage(pooling.lengths);
  each_element(queue, pooling.pooled, "pool", [=] __device__(Index lane, Index col) {
    pool_lane(pooling, lane, lengths[lane], {col, 1});
  });
}

void pool_backward(Queue& queue, const Pooling& pooling, Matrix pooled_gradient, Matrix sequence_gradient) {
  const Index* lengths = queue.stage(pooling.lengths);
  each_element(queue, pooling.pooled, "pool_backward", [=] __device__(Index lane, Index col) {
    unpool_lane(pooling, lane, lengths[lane], {col, 1}, pooled_gradient, sequence_gradient);
  });
}

}  // namespace congru::cuda
