#pragma once

#include "base/line_reader.h"
#include "job/job.h"

namespace congru {

// Of input that has no name to go by: whether it is a table, by its present line and those that have come
// with it. It never waits for more. What looks like a table but lacks the model's columns is a UsageError.
bool begins_as_table(const LineReader& lines, const DataForm& form, const Columns& columns);

}  // namespace congru
