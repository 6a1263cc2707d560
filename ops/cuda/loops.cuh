#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "ops/cuda/stream.h"

// The shapes of loop that the kernels share. A body is a device lambda that captures by value.

namespace congru::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;
constexpr Index kMostBlocks = 1 << 16;

// In place of the <<<...>>> syntax, which only nvcc can read.
template <class... Parameters>
void launch(Stream& stream, const char* name, Index blocks, dim3 threads, void (*kernel)(Parameters...),
            std::type_identity_t<Parameters>... arguments) {
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(blocks)), threads, 0, stream.get(), nullptr, 0};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

template <class Body>
__global__ void element_loop(Index rows, Index cols, Body body) {
  const Index threads = Index{gridDim.x} * kBlock;
  for (Index at = Index{blockIdx.x} * kBlock + threadIdx.x; at < rows * cols; at += threads) {
    body(at / cols, at % cols);
  }
}

// Calls body(row, col) once for every element.
template <class Body>
void each_element(Stream& stream, Index rows, Index cols, const char* name, Body body) {
  if (rows * cols == 0) return;
  const Index blocks = std::min(kMostBlocks, divide_up(rows * cols, kBlock));
  launch(stream, name, blocks, kBlock, element_loop<Body>, rows, cols, body);
}

template <class Body>
__global__ void row_loop(Index rows, Body body) {
  for (Index row = blockIdx.x; row < rows; row += gridDim.x) body(row);
}

// For a block that works on rows of that length. A short row leaves the multiprocessor to other blocks.
inline dim3 threads_for_rows_of(Index cols) {
  return {static_cast<unsigned>(std::clamp<Index>(round_up(cols, kWarp), kWarp, kBlock))};
}

// Every thread of a block calls body(row), for each row of `shape` that the block is given.
template <class Body>
void block_per_row(Stream& stream, ConstMatrix shape, const char* name, Body body) {
  if (shape.rows == 0) return;
  launch(stream, name, std::min(kMostBlocks, shape.rows), threads_for_rows_of(shape.cols), row_loop<Body>,
         shape.rows, body);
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
