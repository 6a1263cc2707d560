#include "scheduler/placement/devices.h"

#include <algorithm>

#include "ops/error.h"

namespace congru {
namespace {

std::vector<Gpu> allowed_gpus(const ClusterSpec& cluster, const std::vector<Gpu>& present) {
  if (cluster.gpus.empty()) return present;
  std::vector<Gpu> allowed;
  for (const Index ordinal : cluster.gpus) {
    const auto found = std::ranges::find(present, ordinal, &Gpu::ordinal);
    if (found == present.end()) {
      throw PlacementError("cluster.gpus names GPU {}, but this host's GPUs are 0 to {}; choose among those",
                           ordinal, present.size() - 1);
    }
    allowed.push_back(*found);
  }
  return allowed;
}

}  // namespace

DevicePlan choose_devices(const ClusterSpec& cluster, const Cpu& cpu, const GpuSurvey& survey) {
  if (cluster.servers == 0 && cluster.workers > 1) {
    throw PlacementError(
        "{} workers cannot share parameters without a server; use --servers 1, or --workers 1",
        cluster.workers);
  }
  DevicePlan plan{.threads = cluster.threads.value_or(std::max<Index>(1, cpu.cores / cluster.workers))};
  if (cluster.device == DeviceChoice::kCpu) return plan;

  std::string obstacle = survey.why_none;
  if (!survey.gpus.empty()) {
    plan.gpus = allowed_gpus(cluster, survey.gpus);
    const auto too_old =
        std::erase_if(plan.gpus, [](const Gpu& gpu) { return gpu.architecture < kOldestArchitecture; });
    if (std::ssize(plan.gpus) >= cluster.workers) {
      plan.gpus.resize(cluster.workers);
      return plan;
    }
    obstacle = fmt::format("each of the workers ({}) needs its own GPU, and there are only {}",
                           cluster.workers, plan.gpus.size());
    if (too_old > 0) obstacle += fmt::format(" of compute capability {} or later", kOldestArchitecture);
    plan.gpus.clear();
  }
  if (cluster.device == DeviceChoice::kCuda) {
    throw PlacementError("the job asks for CUDA, but {}; fix that, or use --device cpu", obstacle);
  }
  plan.reason = obstacle;
  return plan;
}

void check_weights_fit(const Job& job, const Blueprint& blueprint, const Cpu& cpu) {
  const Index bytes = blueprint.trained_weights() * kFloatBytes * (1 + job.train.optimizer.moments());
  if (bytes > cpu.memory_bytes) {
    throw PlacementError(
        "the weights and their optimizer state take {} MiB, but this host has {} MiB; lower model.embedding, "
        "model.hidden or data.max_vocabulary",
        bytes >> 20, cpu.memory_bytes >> 20);
  }
}

}  // namespace congru
