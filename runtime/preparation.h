#pragma once

#include <functional>

#include "base/console.h"
#include "base/scan_progress.h"
#include "job/settings.h"
#include "runtime/reports/score_formatter.h"
#include "runtime/run_folder.h"
#include "scheduler/run_spec.h"

namespace congru {

void pass_on(const Remarks& remarks, Console& console);

struct PreparedRun {
  RunSpec spec;
  ScoreFormatter formatter;
};

// Finds the hosts and plans on them. It may fill in what the job leaves to them.
using Placer = std::function<Plan(Job& job, const ModelInfo& model_info)>;

// Reads the data, and checks everything that can be checked before a task starts. Only then does it change
// the folder. `job` is resolved from `settings`. `progress` ends with the reading.
PreparedRun prepare_run(Job job, const Settings& settings, const Placer& place_job, const RunFolder& folder,
                        FolderLock& folder_lock, std::unique_ptr<ScanProgress> progress, Console& console);

}  // namespace congru
