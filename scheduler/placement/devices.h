#pragma once

#include <string>
#include <vector>

#include "comm/blueprint.h"
#include "comm/job.h"
#include "ops/devices.h"

namespace congru {

struct DevicePlan {
  std::vector<Gpu> gpus;  // One for each worker, or none if they use the CPU.
  Index threads = 1;      // For each worker.
  std::string reason;     // What "auto" chose and why.
};

// Both throw a PlacementError for a job that cannot run on this host.
DevicePlan choose_devices(const ClusterSpec& cluster, const Cpu& cpu, const GpuSurvey& survey);
void check_weights_fit(const Job& job, const Blueprint& blueprint, const Cpu& cpu);

}  // namespace congru
