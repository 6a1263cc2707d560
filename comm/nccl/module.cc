#include "base/error.h"
#include "comm/nccl/nccl_collective.h"
#include "ops/cuda/cuda_device.h"
#include "ops/cuda/recurrence.h"
#include "ops/cuda/survey.h"

namespace congru::cuda {
namespace {

GpuSurvey survey_with_nccl() {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess) throw Error("ncclGetVersion failed");
  return survey(version);
}

std::unique_ptr<Device> open(int ordinal, Precision precision) {
  return std::make_unique<CudaDevice>(ordinal, precision);
}

std::unique_ptr<Collective> join(Device& device, const Seat& seat) {
  return std::make_unique<NcclCollective>(dynamic_cast<CudaDevice&>(device).queue(), seat);
}

void follow(Device& device, void* stream) {
  dynamic_cast<CudaDevice&>(device).queue().stream().follow(static_cast<cudaStream_t>(stream));
}

Index teams_of(Device& device, Index hidden) {
  return resident_teams(dynamic_cast<CudaDevice&>(device).queue().stream(), hidden);
}

constexpr CudaModule kModule{survey_with_nccl, open, NcclCollective::new_group, join, follow, teams_of};

}  // namespace
}  // namespace congru::cuda

extern "C" const congru::CudaModule* congru_cuda_module_10() { return &congru::cuda::kModule; }
