#include "ops/cuda/check.h"

#include <array>

#include "base/error.h"

namespace congru::cuda {

void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw Error("{} failed: {}", call, cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) throw Error("{} failed: {}", call, cublasGetStatusString(status));
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw Error("{} failed: {} {}", call, cudnnGetErrorString(status), detail.data());
}

}  // namespace congru::cuda
