#pragma once

#include <memory>

#include "data/tables/rows.h"

namespace congru {

// A CSV or TSV file, as people save them. It passes over titles, empty rows and repeats of the header.
std::unique_ptr<Rows> open_csv_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles);

}  // namespace congru
