#pragma once

#include <span>
#include <vector>

#include "scheduler/placement/gpus.h"
#include "scheduler/placement/plan.h"

// Problems that no rule causes.

namespace congru {

// The job's first operation that has no kernel on the CPU, or a host whose processor lacks its precision.
std::optional<Problem> missing_cpu_kernel(const Job& job, const ModelInfo& model_info,
                                          std::span<const Host> hosts);

// An ordinal in cluster.gpus that no host has, though some host has GPUs.
std::optional<Problem> missing_ordinal(const Job& job, std::span<const Host> hosts);

// The first of the demand's parts that leaves too few GPUs for the job's workers.
std::optional<Problem> too_few_gpus(const Job& job, std::span<const Host> hosts, const GpuDemand& demand);

}  // namespace congru
