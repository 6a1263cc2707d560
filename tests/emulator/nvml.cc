// The stand-in for NVML, which goes by bus ids and ignores CUDA_VISIBLE_DEVICES. Its header is not in every
// toolkit, so the numbers here are from its manual.

#include <cstdio>

#include "tests/emulator/machine.h"

namespace congru::emulator {
namespace {

constexpr int kSuccess = 0;
constexpr int kNotFound = 6;
constexpr int kNvlinkCapability = 2;
constexpr int kLinked = 0;
constexpr int kNotLinked = 5;

struct NvmlDevice {
  int physical = 0;
};

struct Nvml {
  int users = 0;
  Handles<void*, NvmlDevice> devices{"NVML device"};
};

Nvml& nvml() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const state = new Nvml;
  return *state;
}

void require_started() { require(nvml().users > 0, "nvmlInit_v2 must come first"); }

}  // namespace

extern "C" {

int nvmlInit_v2() {
  const Call call;
  ++nvml().users;
  return kSuccess;
}

int nvmlShutdown() {
  const Call call;
  require_started();
  --nvml().users;
  return kSuccess;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, void** device) {
  const Call call;
  require_started();
  unsigned physical = 0;
  if (std::sscanf(bus, "%*x:%x:", &physical) != 1 || static_cast<int>(physical) >= machine().settings.gpus)
    return kNotFound;
  *device = nvml().devices.add(std::make_shared<NvmlDevice>(NvmlDevice{static_cast<int>(physical)}));
  return kSuccess;
}

int nvmlDeviceGetP2PStatus(void* first, void* second, int capability, int* status) {
  const Call call;
  require_started();
  require(capability == kNvlinkCapability, "only the NVLink capability is emulated");
  const std::map<int, int>& groups = machine().settings.nvlink_group;
  const auto one = groups.find(nvml().devices.at(first)->physical);
  const auto other = groups.find(nvml().devices.at(second)->physical);
  *status =
      one != groups.end() && other != groups.end() && one->second == other->second ? kLinked : kNotLinked;
  return kSuccess;
}

}  // extern "C"
}  // namespace congru::emulator
