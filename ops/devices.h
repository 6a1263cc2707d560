#pragma once

#include <memory>
#include <string>

#include "ops/cuda_module.h"

namespace congru {

struct Cpu {
  int cores = 1;  // Those that this process may run on.
  Index memory_bytes = 0;
  std::string instruction_set;
};

Cpu find_cpu();

// Without a driver it returns at once, and loads none of NVIDIA's large libraries.
GpuSurvey find_gpus();
// Also reports the libraries' versions where there is no driver.
GpuSurvey find_gpus_and_libraries();

std::unique_ptr<Device> open_cpu(int threads);
// `gpu` comes from a survey.
std::unique_ptr<Device> open_gpu(const Gpu& gpu);

}  // namespace congru
