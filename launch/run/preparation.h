#pragma once

#include "launch/console.h"
#include "launch/job/settings.h"
#include "launch/run/run_folder.h"
#include "scheduler/scheduler.h"

namespace congru {

// Reads the data, and checks everything that can be checked before a task starts. Only then does it change
// the folder. `job` is resolved from `settings`.
RunSpec prepare_run(Job job, const Settings& settings, DevicePlan devices, const RunFolder& folder,
                    FolderClaim& claim, Console& console);

}  // namespace congru
