#pragma once

#include "launch/console.h"
#include "launch/job/settings.h"
#include "launch/run/run_folder.h"
#include "scheduler/scheduler.h"

namespace congru {

// A text that is mostly unknown to a model scores well, for the wrong reason.
void warn_of_unknown_tokens(const Path& token_folder, Split split, Console& console);

// Reads the data, and checks everything that can be checked before a task starts. Only then does it change
// the folder. `job` is resolved from `settings`.
RunSpec prepare_run(Job job, const Settings& settings, const Host& here, const RunFolder& folder,
                    FolderClaim& claim, Console& console);

}  // namespace congru
