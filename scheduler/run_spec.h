#pragma once

#include <optional>

#include "comm/messages/timeline.h"
#include "saves/checkpoints.h"
#include "scheduler/placement/plan.h"

namespace congru {

// A run that is ready to start.
struct RunSpec {
  Job job;
  ModelInfo model_info;
  Plan plan;
  Path token_folder;
  Path model_file;
  Checkpoints checkpoints;
  std::optional<Checkpoint> resumed;
  Quality quality = [](const Score& score) { return -score.mean(); };
  Reporting reporting = Reporting::kNone;
  bool keeps_results = true;  // A benchmark saves and exports nothing.
  bool traffic_only = false;  // See Start, as for the next.
  bool measures_links = false;
  // Where the ranks run, if the workers are a user's own program. Its run has no more than this, the job's
  // cluster, and a plan without pieces.
  std::optional<Path> program_folder;
};

// Several servers each check their own share as they load it, so that the whole is read only once.
inline Check check_before_load(const ClusterSpec& cluster) {
  return cluster.shards() > 1 ? Check::kHeaders : Check::kEverything;
}

}  // namespace congru
