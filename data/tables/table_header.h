#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "data/tables/column_roles.h"

namespace congru {

constexpr Index kMostColumns = 100'000;
// What programs write for a value that is not there.
constexpr std::array<std::string_view, 9> kMissingValues{"NA",   "N/A",  "#N/A", "NaN", "nan",
                                                         "NULL", "null", "None", "\\N"};

enum class TableForm : std::uint8_t { kWithHeader, kWithoutHeader, kJsonLines };

struct TableHeader {
  TableForm form = TableForm::kWithHeader;
  char separator = ',';
  Index line = 0;         // Of the header, or else of the first row.
  Index lines_above = 0;  // That are not blank.
  // Empty texts without a header. In JSON Lines, the fields of the first objects.
  std::vector<std::string> names;
  std::vector<std::vector<Index>> columns;  // By role, from 0. None if an optional role is not there.
  bool taken_by_position = false;           // The header has no name that shows it to be one.
  bool first_row_has_names = false;         // Without a header, the first row has the columns' usual names.

  // As a message names a column: in quotes, or by its number.
  std::string heading(Index column) const;
};

// By its extension, before any ".gz".
bool is_named_as_table(const Path& path);
bool is_named_as_json_lines(const Path& path);
bool is_named_as_json(const Path& path);

// Finds the separator, the header below any title, and each role's columns. A column that is missing, or one
// of two that would do, is a UsageError.
TableHeader find_header(const Path& path, const DataSpec& data, const ColumnRoles& roles);

// data.columns, with each number replaced by that column's name in the file. Empty if no column goes by
// number, or the file has no names for them.
Columns numbers_as_names(const Path& path, const DataSpec& data, const ColumnRoles& roles);

// Whether the file has a header, or JSON fields, with a name for each required role. Below a title, a header
// counts only in a file that is named as a table.
bool names_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles);
// Whether one line is such a header, or any JSON object.
bool line_names_columns(const std::string& line, const Columns& given, const ColumnRoles& roles);

}  // namespace congru
