#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/device.h"

// What the program knows of its CUDA back end, which it loads at run time.

namespace congru {

// The oldest that CUDA 13 compiles for.
constexpr int kOldestArchitecture = 75;

struct Gpu {
  int ordinal = 0;
  std::string name;
  Index memory_bytes = 0;
  int architecture = 0;  // The compute capability, times ten.
};

struct LibraryVersion {
  std::string name;
  std::string version;
};

struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;
  std::vector<LibraryVersion> libraries;
};

struct CudaModule {
  // Opens no context on any GPU.
  GpuSurvey (*survey)();
  std::unique_ptr<Device> (*open)(int ordinal);
};

// The module's one symbol, a `const CudaModule* ()`. The number rises with every change to this header or to
// Device, so that a module from another build is refused.
constexpr const char* kCudaModuleEntry = "congru_cuda_module_1";

}  // namespace congru
