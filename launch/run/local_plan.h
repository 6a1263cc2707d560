#pragma once

#include "scheduler/placement/plan.h"

// Plans for a run on this machine. A job that cannot be placed is a PlacementError.

namespace congru {

// First as `congru plan` would, and then, if the job describes its host, against what is really here.
Plan plan_here(const Job& job, const Blueprint& blueprint, const Host& here);

// Before the data is read: without memory, which depends on the vocabulary, or the rules, which may too.
Plan plan_devices_here(Job job, Host here);

}  // namespace congru
