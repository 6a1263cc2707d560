#pragma once

#include <optional>

#include "comm/messages/timeline.h"
#include "scheduler/checkpoints.h"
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

}  // namespace congru
