#pragma once

#include "data/tables/rows.h"

// Finds a CSV file's separator, and its header below any title.

namespace congru {

struct CsvHeader : TableHeader {
  Index lines_above = 0;           // That are not blank.
  bool taken_by_position = false;  // No name shows it to be one.
};

CsvHeader find_csv_header(const Path& path, const DataSpec& data, const ColumnRoles& roles);

// What data.header should be, for columns that are all given by number. A doubt is a UsageError.
bool has_csv_header(const Path& path, const DataSpec& data, const ColumnRoles& roles);

}  // namespace congru
