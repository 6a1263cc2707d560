#pragma once

#include <memory>
#include <string>

#include "ops/cpu/duty.h"
#include "ops/cuda_module.h"

namespace congru {

struct Cpu {
  // Both within this process's affinity and control groups.
  Index cores = 1;
  Index memory_bytes = 0;
  std::string instruction_set;
  std::string bfloat16;  // The instructions with which it multiplies that. Empty if it has none.
};

Cpu find_cpu();

// Without a driver it returns at once, and loads none of NVIDIA's large libraries.
GpuSurvey find_gpus();
// Also reports the libraries' versions where there is no driver.
GpuSurvey find_gpus_and_libraries();

// A precision that the processor lacks is a PlacementError.
std::unique_ptr<Device> open_cpu(int threads, Duty duty = Duty::kSteady,
                                 Precision precision = Precision::kFp32);
// An ordinal that a survey does not find is a PlacementError, before anything is allocated.
std::unique_ptr<Device> open_gpu(Index ordinal, Precision precision = Precision::kFp32);

// Sets what NVIDIA's libraries need in the environment in order to repeat their results. Call it before the
// process has a second thread, which might be reading the environment.
void set_gpu_environment();

// See CudaModule for these four.
Index resident_gru_teams(Device& gpu, Index hidden);
void follow_stream(Device& gpu, void* stream);
std::string new_gpu_group();
std::unique_ptr<Collective> join_gpu_group(Device& gpu, const Seat& seat);

}  // namespace congru
