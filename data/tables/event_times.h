#pragma once

#include "data/tables/table_reader.h"

namespace congru {

// The places of the sessions' columns in their DataForm.
enum EventRole : std::size_t { kSessionRole, kItemRole, kTimeRole, kDateRole };

// Decides, by the table's present row, which of its time and date columns order the events, and makes it
// ignore the other. If a column that would be left out may hold the times, that is a UsageError.
void choose_time_columns(TableReader& table, const Columns& given, Remarks& remarks);

}  // namespace congru
