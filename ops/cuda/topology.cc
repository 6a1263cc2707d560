#include "ops/cuda/topology.h"

#include <dlfcn.h>

#include <array>

#include "ops/cuda/check.h"
#include "ops/nvlink.h"

namespace congru::cuda {
namespace {

// NVML comes with the driver, and its header is not in every toolkit. A status of 0 is success.
using Handle = void*;
constexpr int kNvlinkCapability = 2;

template <class... Arguments>
bool succeeds(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

NvlinkGroups find_nvlink_groups(int gpus) {
  void* const nvml = gpus < 2 ? nullptr : ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr || !succeeds(nvml, "nvmlInit_v2")) return {};
  // By bus, since NVML's own numbers ignore CUDA_VISIBLE_DEVICES.
  std::vector<Handle> handles(gpus);
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    std::array<char, 32> bus{};
    check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), ordinal), "cudaDeviceGetPCIBusId");
    if (!succeeds(nvml, "nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &handles[ordinal]))
      handles[ordinal] = nullptr;
  }
  NvlinkGroups groups = group_linked(gpus, [&](Index a, Index b) {
    int status = -1;
    return handles[a] != nullptr && handles[b] != nullptr &&
           succeeds(nvml, "nvmlDeviceGetP2PStatus", handles[a], handles[b], kNvlinkCapability, &status) &&
           status == 0;
  });
  succeeds(nvml, "nvmlShutdown");
  return groups;
}

}  // namespace congru::cuda
