#pragma once

#include <functional>
#include <optional>
#include <string>

#include "job/kind_rules.h"
#include "job/stored_job.h"
#include "job/values.h"

namespace congru {

// Checks every setting. A key that is not set keeps its value in Job. Anything wrong is a UsageError that
// says where. `allocation` stands for the hosts if the job names none. While a launcher has yet to bring
// them, the rules are left unread.
Job resolve_job(Kinds kinds, const Settings& settings, Files files = Files::kMustExist,
                const std::vector<Host>& allocation = {});

// For each key, nothing to leave it out, or else a comment for its line, which may be empty.
using Annotate = std::function<std::optional<std::string>(std::string_view key)>;

// A job file that resolves to `job`. By default it has every key.
std::string job_text(Job job, const Annotate& annotate = {});

}  // namespace congru
