#include "data/events.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/line_reader.h"
#include "data/tables/column_choice.h"
#include "data/tables/event_times.h"
#include "data/tables/time_column.h"
#include "data/text/ids.h"

namespace congru {
namespace {

// Many different ids would have become one.
std::string_view checked_id(TableReader& table, EventRole role) {
  const std::string_view id = table.filled_cell(role);
  if (id.find('E') == std::string_view::npos || !is_rounded_number(id)) return id;
  throw UsageError(
      "{}: the id {} has lost its last digits; a spreadsheet has rounded it, or a column of floats. Use the "
      "file from before that, or import that column as text",
      table.where(), excerpt(id));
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

// Seconds since midnight, 140530, a day's fraction and a counter all order a date's events as numbers do.
Time part_of_a_day(TableReader& table) {
  constexpr Time kMost = 1e8;
  const std::optional<SpeltTime> count = parse_time(table.filled_cell(kTimeRole));
  const Time number = count && count->form == TimeForm::kNumber
                          ? count->readings[0].value_or(count->readings[1].value_or(-1))
                          : -1;
  if (number >= 0 && number < kMost) return number / kMost;
  throw UsageError(
      "{}: the time {} is not a number below 100,000,000, as in the first row; spell all times alike",
      table.where(), excerpt(table.cell(kTimeRole)));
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

RowOrder order_shown(const Direction& in_sessions, const Direction& in_file) {
  const Direction& shown = in_sessions.rises + in_sessions.falls > 0 ? in_sessions : in_file;
  if (shown.falls > 3 * shown.rises) return RowOrder::kBackwards;
  if (4 * shown.falls > shown.rises) return RowOrder::kMixed;
  return in_sessions.rises > 0 ? RowOrder::kForwards : RowOrder::kNotShown;
}

std::vector<Index> time_columns_of(const TableReader& table) {
  std::vector<Index> columns;
  for (const EventRole role : {kTimeRole, kDateRole}) {
    if (table.has(role)) std::ranges::copy(table.header().columns[role], std::back_inserter(columns));
  }
  return columns;
}

void use_the_same_times(const TableReader& table, TableReader& again) {
  for (const EventRole role : {kTimeRole, kDateRole}) {
    if (!table.has(role)) again.ignore(role);
  }
}

}  // namespace

EventFile read_events(const std::string& file, EventRows rows, const DataSpec& data, Vocabulary& items,
                      DateOrder& date_order, Remarks& remarks,
                      const std::function<void(Event, std::string_view session)>& visit) {
  TableReader table(file, data, data.form.columns);
  EventFile found{file, table.header()};
  if (rows == EventRows::kAny) table.allow_no_rows();
  if (!table.next()) return found;
  const bool counts = choose_time_columns(table, data);
  const auto text_of = [&](TableReader& own) {
    return counts ? std::string(own.filled_cell(kDateRole)) : time_text(own);
  };
  TimeColumn times(file, data, date_order, [&](const auto& add) {
    TableReader again(file, data, data.form.columns);
    use_the_same_times(table, again);
    while (again.next()) add(text_of(again), again.line());
  });
  const std::vector<Index> time_columns = time_columns_of(table);
  const bool may_be_typed = time_columns.size() == 1;
  const std::optional<Index> user_column = user_column_of(table);
  const bool joins_spellings = !data.accepted.has(Doubt::kSpellings);

  Direction in_sessions;
  Direction in_file;
  Event last;
  do {
    Event event{.item = items.find_or_add(checked_id(table, kItemRole)), .user = user_in(table, user_column)};
    const std::optional<SpeltTime> typed = may_be_typed ? table.rows().time(time_columns[0]) : std::nullopt;
    if (typed && (typed->form == TimeForm::kDate || data.time_format.empty())) {
      event.time = typed->readings[0].value();
      found.form = typed->form;
    } else if (!time_columns.empty()) {
      event.time = times.read(text_of(table), table.line()) + (counts ? part_of_a_day(table) : 0);
      found.form = times.form();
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
  found.order = order_shown(in_sessions, in_file);
  if (user_column) found.user_column = table.header().names[*user_column];
  return found;
}

}  // namespace congru
