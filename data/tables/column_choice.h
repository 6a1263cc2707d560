#pragma once

#include "data/tables/rows.h"

// Which of a table's columns each role reads, by data.columns or else by the usual names.

namespace congru {

ColumnRole text_column();

// Equal for names that differ only in case, spaces, underscores, hyphens and dots.
std::string plain_name(std::string_view name);

bool is_usual_name(std::string_view name, const ColumnRole& role);
// Whether each required role finds a column, or several that would do.
bool names_columns(const std::vector<std::string>& names, const ColumnRoles& roles, const Columns& given);
// Whether each required role is given by number.
bool all_numbered(const ColumnRoles& roles, const Columns& given);
bool any_numbered(const Columns& given);

// For TableHeader::columns. `shown` is what a message calls the columns: their names, or the first row's
// cells. A column that is missing, or one of two that would do, is a UsageError.
std::vector<std::vector<Index>> choose_columns(const Path& path, const TableHeader& header,
                                               const std::vector<std::string>& shown, const Columns& given,
                                               const ColumnRoles& roles);

}  // namespace congru
