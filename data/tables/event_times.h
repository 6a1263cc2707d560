#pragma once

#include "data/tables/table_reader.h"

namespace congru {

// The places of the sessions' columns in their DataForm.
enum EventRole : std::size_t { kSessionRole, kItemRole, kTimeRole, kDateRole };

// Decides, by the table's present row, which of its time and date columns order the events, and makes it
// ignore the other. It doubts a column that would be left out and may hold the order.
void choose_time_columns(TableReader& table, const DataSpec& data);

// The present row's date and time, as one text.
std::string time_text(TableReader& table);

}  // namespace congru
