#pragma once

#include "job/kind_rules.h"
#include "job/values.h"

// What a job takes over from the run that model.from names.

namespace congru {

// `settings`, over that run's kind, shapes, tokenizer and columns. Without model.from, they are as they were.
Settings with_inherited(Kinds kinds, const Settings& settings);

// Throws a UsageError if `job` changes something that the earlier run's weights depend on.
void check_inherited(Kinds kinds, Job job, const Settings& settings);

}  // namespace congru
