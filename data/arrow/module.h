#pragma once

#include <functional>
#include <memory>

#include "data/tables/rows.h"

namespace congru {

// It is told the share of the rows that has been read.
using RowProgress = std::function<void(double)>;
using OpenArrowRows = std::unique_ptr<Rows>(const Path& path, RowProgress progress);
// Raise its number when Rows changes.
constexpr const char* kArrowModuleEntry = "congru_arrow_rows_1";

std::unique_ptr<Rows> open_arrow_rows(const Path& path, ScanProgress* progress);

}  // namespace congru
