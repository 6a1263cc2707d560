#include "ops/cuda/survey.h"

#include <fmt/format.h>

#include <cstdlib>

#include "ops/cuda/check.h"
#include "ops/cuda/topology.h"

namespace congru::cuda {
namespace {

// Versions of cuDNN 8 are reported to corrupt batches of mixed lengths at random.
constexpr std::size_t kOldestCudnn = 90000;

std::string cuda_version(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }

// Before cuDNN 9 and NCCL 2.9, the minor version had one digit.
std::string dotted(Index number) {
  const Index major = number < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", number / major, number % major / 100, number % 100);
}

std::string why_none(cudaError_t status, int driver, int runtime) {
  if (driver == 0) return "no NVIDIA driver answers";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver is too old: it runs CUDA {}, and this build needs {}",
                       cuda_version(driver), cuda_version(runtime));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA does not start ({})", cudaGetErrorString(status));
  }
  if (visible != nullptr) return fmt::format("CUDA_VISIBLE_DEVICES=\"{}\" leaves no GPU visible", visible);
  return "the NVIDIA driver finds no GPU";
}

}  // namespace

GpuSurvey survey(int nccl) {
  int driver = 0;
  int runtime = 0;
  int blas_major = 0;
  int blas_minor = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  check(cudaRuntimeGetVersion(&runtime), "cudaRuntimeGetVersion");
  check(cublasGetProperty(MAJOR_VERSION, &blas_major), "cublasGetProperty");
  check(cublasGetProperty(MINOR_VERSION, &blas_minor), "cublasGetProperty");
  const std::string cudnn = dotted(static_cast<Index>(cudnnGetVersion()));
  GpuSurvey found{.cudnn = static_cast<int>(cudnnGetVersion()),
                  .libraries = {{"CUDA", cuda_version(runtime)},
                                {"cuBLAS", fmt::format("{}.{}", blas_major, blas_minor)},
                                {"cuDNN", cudnn},
                                {"NCCL", dotted(nccl)}}};
  if (driver > 0) found.libraries.push_back({"driver", "for CUDA " + cuda_version(driver)});

  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    found.why_none = why_none(status, driver, runtime);
  } else if (cudnnGetVersion() < kOldestCudnn) {
    found.why_none = fmt::format("cuDNN is version {}, and Congru needs 9 or later", cudnn);
  }
  for (int ordinal = 0; found.why_none.empty() && ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    found.gpus.push_back({ordinal, properties.name, static_cast<Index>(properties.totalGlobalMem),
                          properties.major * 10 + properties.minor});
  }
  found.nvlink = find_nvlink_groups(static_cast<int>(found.gpus.size()));
  return found;
}

}  // namespace congru::cuda
