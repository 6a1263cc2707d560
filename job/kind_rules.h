#pragma once

#include "job/job.h"
#include "job/settings.h"

namespace congru {

// Fills in the defaults that differ between the kinds of model. Like all defaults, they never change.
void fill_kind_defaults(Job& job, const Settings& settings);

// Throws a UsageError for a key that the job's kind cannot honour.
void check_kind(const Job& job, const Settings& settings);

}  // namespace congru
