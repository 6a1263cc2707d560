#pragma once

#include <cuda_runtime_api.h>

// Small kernels for the emulator's own tests.

namespace congru::test {

// Each thread copies one value.
void launch_copy(cudaStream_t stream, dim3 grid, dim3 block, const float* from, float* to);
// One thread copies four values at once.
void launch_wide_copy(const float* from, float* to);
// One block of 64 threads reverses as many values through shared memory.
void launch_reversal(float* values, bool with_barrier);
// Each of 32 threads swaps its value with its neighbour's, but only the first `callers` make the call.
void launch_swap(float* values, unsigned callers);

}  // namespace congru::test
