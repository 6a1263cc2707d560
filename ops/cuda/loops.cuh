#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "ops/cuda/quads.cuh"
#include "ops/cuda/queue.h"

// The shapes of loop that the kernels share. A body is a device lambda that captures by value.

namespace congru::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;

struct Grid {
  Index blocks = 0;
  bool is_exact = true;  // Otherwise any number of blocks gives the same results.
};

// A few times what a large GPU runs at once, so that a thread's work repays loading its arguments.
inline Grid any_grid(Index blocks) { return {std::min<Index>(blocks, 4096), false}; }

// A kernel's arguments are staged, so that a graph serves whatever they are.
template <class Task>
void launch(Queue& queue, const char* name, Grid grid, dim3 threads, void (*kernel)(Staged<Task>),
            std::span<const Task> tasks) {
  const Staged<Task> staged = queue.stage_fixed(tasks);
  const auto run = [=](cudaStream_t stream) {
    const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(grid.blocks)), threads, 0, stream, nullptr, 0};
    // In place of the <<<...>>> syntax, which only nvcc can read.
    check(cudaLaunchKernelEx(&config, kernel, staged), name);
  };
  queue.add({run, grid.is_exact ? 0 : grid.blocks}, kernel, staged, grid.is_exact ? grid.blocks : 0,
            threads.x, threads.y);
}

template <class Task>
void launch(Queue& queue, const char* name, Grid grid, dim3 threads, void (*kernel)(Staged<Task>),
            const std::type_identity_t<Task>& task) {
  launch(queue, name, grid, threads, kernel, std::span<const Task>(&task, 1));
}

template <class Body>
struct alignas(float4) Loop {
  Index rows;
  Index cols;
  Index cols_each;
  Body body;
};

template <class Body>
__global__ void element_loop(Staged<Loop<Body>> staged) {
  const Loop<Body> loop = *staged.data;
  const Index parts = divide_up(loop.cols, loop.cols_each);
  const Index threads = Index{gridDim.x} * kBlock;
  for (Index at = Index{blockIdx.x} * kBlock + threadIdx.x; at < loop.rows * parts; at += threads) {
    const Index row = loop.rows == 1 ? 0 : at / parts;
    loop.body(row, (at - row * parts) * loop.cols_each);
  }
}

// Calls body(row, col) for every row of `shape`, and every column that is a multiple of `cols_each`.
template <class Body>
void each_part(Queue& queue, ConstMatrix shape, Index cols_each, const char* name, Body body) {
  if (shape.empty()) return;
  launch(queue, name, any_grid(divide_up(shape.rows * divide_up(shape.cols, cols_each), kBlock)), kBlock,
         element_loop<Body>, Loop<Body>{shape.rows, shape.cols, cols_each, body});
}

template <class Body>
void each_element(Queue& queue, ConstMatrix shape, const char* name, Body body) {
  each_part(queue, shape, 1, name, body);
}

template <class Body>
void each_quad(Queue& queue, ConstMatrix shape, const char* name, Body body) {
  each_part(queue, shape, kQuad, name, body);
}

// If all are contiguous, makes each one long row, so that odd widths leave the quads aligned.
template <class... Matrices>
void flatten(Matrices&... matrices) {
  if ((matrices.contiguous() && ...)) ((matrices = {matrices.data, 1, matrices.size()}), ...);
}

template <class Body>
__global__ void row_loop(Staged<Loop<Body>> staged) {
  const Loop<Body> loop = *staged.data;
  for (Index row = blockIdx.x; row < loop.rows; row += gridDim.x) loop.body(row);
}

// For a block that works on rows of that many parts. A short row leaves the multiprocessor to other blocks.
inline dim3 threads_for_rows_of(Index parts) {
  return {static_cast<unsigned>(std::clamp<Index>(round_up(parts, kWarp), kWarp, kBlock))};
}

// Every thread of a block calls body(row), for each row that the block is given.
template <class Body>
void block_per_row(Queue& queue, Index rows, Index parts, const char* name, Body body) {
  if (rows == 0) return;
  launch(queue, name, any_grid(rows), threads_for_rows_of(parts), row_loop<Body>,
         Loop<Body>{rows, parts, 1, body});
}

// Combines one value from each thread of the block, and gives all of them the result. It is also a barrier.
template <class T, class Combine>
__device__ T across_block(T value, Combine combine) {
  __shared__ T warps[kBlock / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, warps[warp]);
  __syncthreads();
  return value;
}

template <class T>
__device__ T block_sum(T value) {
  return across_block(value, [](T a, T b) { return a + b; });
}

__device__ inline float block_max(float value) {
  return across_block(value, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace congru::cuda
