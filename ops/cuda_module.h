#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/collective.h"
#include "ops/device.h"
#include "ops/gpu.h"

// What the program knows of its CUDA back end, which it loads at run time.

namespace congru {

struct LibraryVersion {
  std::string name;
  std::string version;
};

struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;
  NvlinkGroups nvlink;
  int cudnn = 0;
  std::vector<LibraryVersion> libraries;
};

// One rank's seat in a collective. `group` comes from CudaModule::new_group, and may cross to another
// process.
struct Seat {
  std::string group;
  Index rank = 0;
  Index ranks = 1;
  double timeout_seconds = 10;
};

struct CudaModule {
  // Opens no context on any GPU.
  GpuSurvey (*survey)();
  std::unique_ptr<Device> (*open)(int ordinal, Precision precision);
  std::string (*new_group)();
  // `device` comes from `open`. It returns when all ranks have joined.
  std::unique_ptr<Collective> (*join)(Device& device, const Seat& seat);
  // Makes the device's later work wait for what a cudaStream_t of the same GPU has so far.
  void (*follow)(Device& device, void* stream);
  // How many blocks, or clusters of blocks, of the persistent GRU kernel run at once for that many units.
  Index (*resident_teams)(Device& device, Index hidden);
};

// The module's one symbol, a `const CudaModule* ()`. The number rises with every change to this header or to
// Device, so that a module from another build is refused.
constexpr const char* kCudaModuleEntry = "congru_cuda_module_10";

}  // namespace congru
