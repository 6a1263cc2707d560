#pragma once

#include <span>
#include <vector>

#include "job/job.h"
#include "job/model_info.h"

namespace congru {

// What a worker asks of its GPUs. A default one asks for any single GPU.
struct GpuDemand {
  std::vector<Index> ordinals;  // Empty means any.
  int architecture = 0;
  int cudnn = 0;
  Index bytes = 0;
  Index replicas = 1;
  bool linked = false;
};

// The newest architecture and cuDNN that any of the job's operations needs.
GpuDemand kernels_demand(const Job& job, const ModelInfo& model_info);

// As many disjoint sets of `replicas` GPUs as the host has for this demand. Linked sets come first.
std::vector<std::vector<Index>> gpu_sets(const Host& host, const GpuDemand& demand);
Index count_gpu_sets(std::span<const Host> hosts, const GpuDemand& demand);

bool all_linked(const Host& host, const std::vector<Index>& ordinals);

}  // namespace congru
