#pragma once

#include <functional>
#include <optional>
#include <string>

#include "job/kind_rules.h"
#include "job/values.h"

namespace congru {

// The origin of settings that an earlier start of the run recorded.
constexpr const char* kRecordedJob = "the job in run.json";

// Checks every setting and fills in the defaults. Anything wrong is a UsageError that says where.
// `allocation` stands for the hosts if the job names none. While a launcher has yet to bring them, the rules
// are left unread.
Job resolve_job(Kinds kinds, const Settings& settings, Files files = Files::kMustExist,
                const std::vector<Host>& allocation = {});

// For each key, nothing to leave it out, or else a comment for its line, which may be empty.
using Annotate = std::function<std::optional<std::string>(std::string_view key)>;

// A job file that resolves to `job`. By default it has every key.
std::string job_text(Job job, const Annotate& annotate = {});

// A run folder's job, without where and how precisely it was trained, which says nothing of where it runs
// now.
Settings saved_model_settings(const Path& job_file);

// The settings of `earlier` that a resumed run may not change.
Settings settled_by(Kinds kinds, const Settings& earlier);

// Throws a UsageError if `job` changes something that the run in `folder` depends on.
void check_resumable(Job earlier, Job job, const Settings& settings, const Path& folder);

}  // namespace congru
