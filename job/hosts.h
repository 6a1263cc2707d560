#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/gpu.h"

// Where a job may run, and what its user asks of that. docs/placement.md explains each key.

namespace congru {

constexpr Index kMostHosts = 1024;

using Labels = std::map<std::string, std::string>;

// A host as the job describes it, or as its agent found it. A field that is left out sets no limit.
struct Host {
  std::string name;
  std::string address;
  std::optional<Index> cores;
  std::optional<Index> memory_bytes;
  std::vector<Gpu> gpus;  // By ordinal.
  NvlinkGroups nvlink;
  Labels labels;
  int cudnn = 0;
  std::string why_no_gpu;
  std::string instruction_set;
  bool only_named =
      false;  // A host file or an allocation gave only its name, so all that it has may be used.
  std::optional<Index> open_files;  // The limit for one process.
  std::string cpu_bfloat16;  // See Cpu. A description only says whether there are any such instructions.
  std::optional<Index> spill_bytes;  // The room in cluster.spill_folder.
  std::string spill_problem;
};

// What was found, but no more than the description offers, and under its name and labels.
Host as_found(const Host& described, Host found);
// Such as "2 GPUs, not 4". Empty if the host has all that it is described with.
std::vector<std::string> shortfalls(const Host& described, const Host& found);

enum class Togetherness : std::uint8_t { kAny, kTogether, kApart };

struct Rule {
  std::string origin;              // "job.toml:12"
  std::vector<std::string> tasks;  // Names or patterns.
  Togetherness place = Togetherness::kAny;
  std::string by = "host";         // Or "device", or a label.
  std::vector<std::string> hosts;  // Empty means any.
  Labels labels;
  bool prefer = false;
};

}  // namespace congru
