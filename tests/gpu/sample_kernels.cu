#include <cuda_runtime.h>

#include "tests/gpu/sample_kernels.h"

namespace congru::test {
namespace {

__global__ void copy(const float* from, float* to) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  to[at] = from[at];
}

__global__ void wide_copy(const float* from, float* to) {
  *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
}

__global__ void reverse(float* values, bool with_barrier) {
  __shared__ float kept[64];
  kept[threadIdx.x] = values[threadIdx.x];
  if (with_barrier) __syncthreads();
  values[threadIdx.x] = kept[63 - threadIdx.x];
}

__global__ void swap(float* values, unsigned callers) {
  if (threadIdx.x < callers) values[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFFU, values[threadIdx.x], 1);
}

}  // namespace

void launch_copy(cudaStream_t stream, dim3 grid, dim3 block, const float* from, float* to) {
  const cudaLaunchConfig_t config{grid, block, 0, stream};
  cudaLaunchKernelEx(&config, copy, from, to);
}

void launch_wide_copy(const float* from, float* to) {
  const cudaLaunchConfig_t config{1, 1};
  cudaLaunchKernelEx(&config, wide_copy, from, to);
}

void launch_reversal(float* values, bool with_barrier) {
  const cudaLaunchConfig_t config{1, 64};
  cudaLaunchKernelEx(&config, reverse, values, with_barrier);
}

void launch_swap(float* values, unsigned callers) {
  const cudaLaunchConfig_t config{1, 32};
  cudaLaunchKernelEx(&config, swap, values, callers);
}

}  // namespace congru::test
