#include "data/events.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/line_reader.h"
#include "data/tables/column_choice.h"
#include "data/tables/event_times.h"
#include "data/tables/time_column.h"

namespace congru {
namespace {

// Many different ids would have become one. R writes an exact 1e+09 too, but with a small e.
std::string_view checked_id(TableReader& table, EventRole role) {
  const std::string_view id = table.filled_cell(role);
  if (id.find('E') == std::string_view::npos || !is_rounded_number(id)) return id;
  throw UsageError(
      "{}: the id {} has lost its last digits; a spreadsheet has rounded it, or a column of floats. Use the "
      "file "
      "from before that, or import that column as text",
      table.where(), excerpt(id));
}

// A column of whole numbers gets such ends when pandas finds an empty cell in it.
std::string_view without_decimals(std::string_view id) {
  const bool is_whole = id.ends_with(".0") && id.find_first_not_of("-0123456789") == id.size() - 2;
  return is_whole ? id.substr(0, id.size() - 2) : id;
}

std::optional<Index> user_column_of(TableReader& table) {
  const ColumnRole user{.usual_names = {"userid", "user", "uid", "visitorid", "customerid", "customer"}};
  for (const auto& [column, cell] : table.unused_cells()) {
    if (is_usual_name(table.header().names[column], user)) return column;
  }
  return std::nullopt;
}

std::uint32_t user_in(TableReader& table, std::optional<Index> column) {
  const std::string_view user = column ? stripped(table.rows().quick_text(*column).value_or("")) : "";
  return user.empty() || means_missing(user)
             ? 0
             : static_cast<std::uint32_t>(hash_of(std::as_bytes(std::span(user)))) | 1U;
}

// How often the time rises and falls from one row to the next.
struct Direction {
  void add(Time earlier, Time later) {
    rises += later > earlier ? 1 : 0;
    falls += later < earlier ? 1 : 0;
  }

  Index rises = 0;
  Index falls = 0;
};

}  // namespace

EventFile read_events(const std::string& file, EventRows rows, const DataSpec& data, Vocabulary& items,
                      DateOrder& date_order, Remarks& remarks,
                      const std::function<void(Event, std::string_view session)>& visit) {
  TableReader table(file, data, data.form.columns);
  EventFile found{file, table.header()};
  if (rows == EventRows::kAny) table.allow_no_rows();
  if (!table.next()) return found;
  choose_time_columns(table, data);
  TimeColumn times(file, data, date_order, [&](const auto& add) {
    TableReader again(file, data, data.form.columns);
    for (const EventRole role : {kTimeRole, kDateRole}) {
      if (!table.has(role)) again.ignore(role);
    }
    while (again.next()) add(time_text(again), again.line());
  });
  std::vector<Index> time_columns;
  for (const EventRole role : {kTimeRole, kDateRole}) {
    if (table.has(role)) std::ranges::copy(table.header().columns[role], std::back_inserter(time_columns));
  }
  const bool may_be_typed = time_columns.size() == 1 && data.time_format.empty();
  const std::optional<Index> user_column = user_column_of(table);
  const bool joins_spellings = !data.accepted.has(Doubt::kSpellings);

  Direction in_sessions;
  Direction in_file;
  Event last;
  do {
    Event event{.item = items.find_or_add(checked_id(table, kItemRole)), .user = user_in(table, user_column)};
    if (const std::optional<SpeltTime> typed =
            may_be_typed ? table.rows().time(time_columns[0]) : std::nullopt) {
      event.time = times.take(*typed);
    } else if (!time_columns.empty()) {
      event.time = times.read(time_text(table), table.line());
    }
    const std::string_view session = checked_id(table, kSessionRole);
    event.session = wide_hash_of(joins_spellings ? without_decimals(session) : session);
    if (found.events++ == 0) found.span = {event.time, event.time};
    found.span = {std::min(found.span.first, event.time), std::max(found.span.second, event.time)};
    if (found.events > 1) in_file.add(last.time, event.time);
    if (event.session == last.session) in_sessions.add(last.time, event.time);
    visit(last = event, session);
  } while (table.next());
  times.finish();

  table.report(remarks);
  if (time_columns.empty()) remarks.notes.back() += "; with no time column, the rows' order is time order";
  date_order = times.order();
  const Direction& shown = in_sessions.rises + in_sessions.falls > 0 ? in_sessions : in_file;
  found.runs_backwards = shown.falls > 3 * shown.rises;
  if (!time_columns.empty()) found.form = times.form();
  if (user_column) found.user_column = table.header().names[*user_column];
  return found;
}

}  // namespace congru
