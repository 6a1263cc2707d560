#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/model_info.h"
#include "job/task_id.h"
#include "ops/capabilities.h"

namespace congru {

struct PlacedTask {
  TaskId id;
  Index host = 0;
  std::vector<Index> gpus;       // One for each replica, or none on the CPU.
  std::optional<Index> threads;  // Over all replicas. None where the host's cores are not known.
  Index bytes = 0;
  Index gpu_bytes = 0;   // On each of its GPUs.
  Index save_bytes = 0;  // The part of `bytes` that is for the copies of a save in the background.
};

struct Plan {
  std::vector<Host> hosts;
  Backend backend = Backend::kCpu;
  Index replicas = 1;
  std::vector<PlacedTask> tasks;  // The workers, then the servers.
  Index scheduler_bytes = 0;
  std::vector<Index> rules_not_kept;  // Preferences, numbered from 1.
  std::vector<std::string> notes;     // What was chosen and why, and what stays idle.

  DeviceChoice device() const { return backend == Backend::kCpu ? DeviceChoice::kCpu : DeviceChoice::kCuda; }
};

struct Problem {
  std::string message;
  std::string fix;
  std::vector<Index> rules;  // Numbered from 1. They cannot all hold, and without any one the rest can.
};

// A plan, or else at least one problem.
struct Verdict {
  std::optional<Plan> plan;
  std::vector<Problem> problems;
};

// Some seconds' worth. It counts steps and not time, so that the same question always gets the same answer.
constexpr Index kSearchLimit = 2'000'000'000;

// Places the job's tasks on `hosts`, under the job's rules. It is a pure function, and contacts nobody.
Verdict place(const Job& job, const ModelInfo& model_info, std::vector<Host> hosts,
              Index search_limit = kSearchLimit);

// The problems, for a person.
std::string describe(const std::vector<Problem>& problems);

}  // namespace congru
