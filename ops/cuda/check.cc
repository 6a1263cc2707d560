#include "ops/cuda/check.h"

#include <array>

#include "ops/cuda/unsupported.h"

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
  const std::string message =
      fmt::format("{} failed: {} {}", call, cudnnGetErrorString(status), detail.data());
  const auto category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM)
    throw Unsupported("{}", message);
  throw Error("{}", message);
}

}  // namespace congru::cuda
