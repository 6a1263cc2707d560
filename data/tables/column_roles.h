#pragma once

#include "job/job.h"

// Columns that several kinds of model read, with their usual names.

namespace congru {

ColumnRole text_column();

}  // namespace congru
