#pragma once

#include "data/tables/table_reader.h"

namespace congru {

// The places of the sessions' columns in their DataForm.
enum EventRole : std::size_t { kSessionRole, kItemRole, kTimeRole, kDateRole };

// Decides, by the table's present row, which of its time and date columns order the events, and makes it
// ignore the other. It doubts a column that would be left out and may hold the order.
// It returns whether the time column has small numbers, which order the events of each date.
bool choose_time_columns(TableReader& table, const DataSpec& data);

// The present row's date and time, as one text. A midnight after the date, or a stand-in date before the
// time, is left out.
std::string time_text(TableReader& table);

}  // namespace congru
