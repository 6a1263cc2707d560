#include <cstdlib>

#include "comm/nccl/nccl_collective.h"
#include "ops/cuda/cuda_device.h"
#include "ops/cuda/survey.h"
#include "ops/error.h"

namespace congru::cuda {
namespace {

GpuSurvey survey_with_nccl() {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess) throw Error("ncclGetVersion failed");
  return survey(version);
}

std::unique_ptr<Device> open(int ordinal, Precision precision) {
  // cuDNN's GRU runs cuBLAS on streams of its own, and repeats its results only with this.
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2", 0);
  return std::make_unique<CudaDevice>(ordinal, precision);
}

std::unique_ptr<Collective> join(Device& device, const Seat& seat) {
  return std::make_unique<NcclCollective>(dynamic_cast<CudaDevice&>(device).stream(), seat);
}

constexpr CudaModule kModule{survey_with_nccl, open, NcclCollective::new_group, join};

}  // namespace
}  // namespace congru::cuda

extern "C" const congru::CudaModule* congru_cuda_module_5() { return &congru::cuda::kModule; }
