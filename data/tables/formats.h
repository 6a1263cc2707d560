#pragma once

#include <memory>

#include "data/tables/rows.h"

namespace congru {

// Parquet and Arrow go by a file's first and last bytes. The others go by its extension, before any ".gz".
bool is_arrow(const Path& path);
bool is_named_as_json_lines(const Path& path);
bool is_named_as_json(const Path& path);
bool is_table(const Path& path);
std::string extension_of(const Path& path);

bool is_json_object(std::string_view line);
bool begins_as_json(const Path& path, const DataSpec& data);

std::unique_ptr<Rows> open_csv_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles);
std::unique_ptr<Rows> open_json_rows(const Path& path, const DataSpec& data);
// Of any format, with each role's columns chosen.
std::unique_ptr<Rows> open_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles);
// Whether that would find a column for each required role.
bool has_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles);

}  // namespace congru
