#include "scheduler/placement/gpus.h"

#include <algorithm>
#include <utility>

namespace congru {
namespace {

bool contains(const std::vector<Index>& ordinals, Index ordinal) {
  return std::ranges::find(ordinals, ordinal) != ordinals.end();
}

bool reaches(Index known, Index needed) { return known == 0 || known >= needed; }

}  // namespace

GpuDemand kernels_demand(const Job& job, const ModelInfo& model_info) {
  GpuDemand demand;
  for (const Use use : model_info.workload.uses) {
    const Capability kernel = find_capability(Backend::kCuda, job.train.precision, use).value();
    demand.architecture = std::max(demand.architecture, kernel.oldest_architecture);
    demand.cudnn = std::max(demand.cudnn, kernel.oldest_cudnn);
  }
  return demand;
}

std::vector<std::vector<Index>> gpu_sets(const Host& host, const GpuDemand& demand) {
  std::vector<Index> free;
  for (const Gpu& gpu : host.gpus) {
    if ((demand.ordinals.empty() || contains(demand.ordinals, gpu.ordinal)) &&
        reaches(host.cudnn, demand.cudnn) && reaches(gpu.architecture, demand.architecture) &&
        reaches(gpu.memory_bytes, demand.bytes)) {
      free.push_back(gpu.ordinal);
    }
  }
  std::vector<std::vector<Index>> sets;
  const auto take_from = [&](const std::vector<Index>& pool) {
    std::vector<Index> set;
    for (const Index ordinal : std::vector(free)) {
      if (contains(pool, ordinal)) set.push_back(ordinal);
      if (std::ssize(set) < demand.replicas) continue;
      std::erase_if(free, [&](Index taken) { return contains(set, taken); });
      sets.push_back(std::exchange(set, {}));
    }
  };
  if (demand.replicas > 1) std::ranges::for_each(host.nvlink, take_from);
  if (demand.replicas == 1 || !demand.linked) take_from(std::vector(free));
  return sets;
}

Index count_gpu_sets(std::span<const Host> hosts, const GpuDemand& demand) {
  Index count = 0;
  for (const Host& host : hosts) count += std::ssize(gpu_sets(host, demand));
  return count;
}

bool all_linked(const Host& host, const std::vector<Index>& ordinals) {
  return ordinals.size() < 2 || std::ranges::any_of(host.nvlink, [&](const std::vector<Index>& group) {
           return std::ranges::all_of(ordinals, [&](Index ordinal) { return contains(group, ordinal); });
         });
}

}  // namespace congru
