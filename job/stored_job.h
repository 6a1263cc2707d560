#pragma once

#include "job/kind_rules.h"

// The jobs that runs have stored. They spell out every key that their version had.

namespace congru {

// The origin of settings that an earlier start of the run recorded.
constexpr const char* kRecordedJob = "the job in run.json";

// With the values that keys of later versions had before they were keys.
Settings with_absent_keys(Settings stored);

// A run folder's job, without where and how precisely it was trained, which says nothing of where it runs
// now.
Settings saved_model_settings(const Path& job_file);

// `given`, over what the run in `folder` began with. Nothing is left to choose. A change is refused as below.
Settings resumed_settings(Kinds kinds, const Settings& earlier, Settings given, const Path& folder);

// Throws a UsageError if `job` changes something that the run in `folder` depends on.
void check_resumable(Job earlier, Job job, const Settings& settings, const Path& folder);

}  // namespace congru
