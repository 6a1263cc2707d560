#pragma once

#include <memory>

#include "data/tables/rows.h"

namespace congru {

// Parquet and Arrow go by a file's first bytes. The others go by its extension, before any ".gz".
bool is_arrow(const Path& path);
bool is_named_as_json_lines(const Path& path);
bool is_named_as_json(const Path& path);
bool is_table(const Path& path);
std::string extension_of(const Path& path);

// With each role's columns chosen.
std::unique_ptr<Rows> open_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles);

// Whether that would find a column for each required role.
bool has_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles);

// data.columns, with each number replaced by that column's name in the file. Empty if no column goes by
// number, or the file has no names for them.
Columns numbers_as_names(const Path& path, const DataSpec& data, const ColumnRoles& roles);

}  // namespace congru
