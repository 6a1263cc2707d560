#include "data/tables/event_times.h"

#include <regex>

#include "job/values.h"

namespace congru {
namespace {

constexpr Time kFirstUnixTime = 1e8;

bool has_match(const std::string& text, const char* pattern) {
  constexpr std::size_t kLongest = 64;
  return text.size() <= kLongest && std::regex_search(text, std::regex(pattern));
}

// With such a word of its own, as in "click_time", "clickTime" and "cart_order", but not in "sentiment".
bool is_named_like_an_order(const std::string& name) {
  const std::string words =
      ascii_lowercase(std::regex_replace(name.substr(0, 100), std::regex("([a-z])([A-Z])"), "$1 $2"));
  return has_match(words,
                   "timestamp|(^|[^a-z])((time|date|datetime|hour|ts)([^a-z]|$)|"
                   "(at|order|position|pos|rank|seq|sequence|step)$)");
}

// Whatever its language: a year with other numbers beside it, or the seconds, milliseconds and so on since
// 1970.
bool is_shaped_like_a_time(const std::string& cell) {
  return has_match(cell, R"(^1\d{9}(\d{3})*$|(^|\D)((19|20)\d\d\D+\d\d?|\d\d?\D+(19|20)\d\d)(\D|$))");
}

// An unused column may hold the order, or a part of the times. `own` is the first time, if any are read.
void doubt_unused_columns(TableReader& table, const DataSpec& data, const std::optional<SpeltTime>& own,
                          bool has_date) {
  const bool is_number = own && own->form == TimeForm::kNumber;
  const bool may_be_finer =
      !data.columns.contains("time") &&
      !(own && (own->has_time_of_day || (table.has(kTimeRole) && (is_number || has_date))));
  for (const auto& [column, cell] : table.unused_cells()) {
    const std::optional<SpeltTime> time = parse_time(cell);
    const bool is_time = time && time->form != TimeForm::kNumber;
    const bool is_named = is_named_like_an_order(table.header().names[column]);
    const bool is_order = own ? (is_time ? time->has_time_of_day : is_named && time)
                              : is_time || is_named || is_shaped_like_a_time(cell);
    const bool is_part = own && (has_match(ascii_lowercase(cell), R"(^([ap]\.?m\.?|[-+]\d\d:\d\d)$)") ||
                                 (is_time && !has_date && is_number && own->readings[0] < kFirstUnixTime));
    if (!is_part && !(may_be_finer && is_order)) continue;
    data.accepted.raise(
        Doubt::kTimes,
        fmt::format("{}: {} may hold {}; choose the columns with --set data.columns.time=NAME and "
                    "data.columns.date=NAME. The time may be \"none\" for the order of the rows, or a list "
                    "of parts, which data.time_format can spell",
                    table.where(), table.heading_of(column),
                    is_part ? "a part of the events' times" : "the events' times or their order"));
  }
}

}  // namespace

std::string time_text(TableReader& table) {
  if (!table.has(kTimeRole)) return std::string(table.has(kDateRole) ? table.filled_cell(kDateRole) : "");
  std::string_view time = table.filled_cell(kTimeRole);
  if (!table.has(kDateRole)) return std::string(time);
  for (const std::string_view stand_in : {"1899-12-30 ", "1900-01-01 ", "1970-01-01 "})
    time.remove_prefix(time.starts_with(stand_in) ? stand_in.size() : 0);
  const std::string_view date = table.filled_cell(kDateRole);
  return fmt::format("{} {}", date.substr(0, date.find(" 00:00:00")), time);
}

bool choose_time_columns(TableReader& table, const DataSpec& data) {
  const bool has_date = table.has(kDateRole) || data.columns.contains("date");
  const auto read = [&](std::string_view text) { return parse_time(text, data.time_format); };
  if (data.columns.contains("time") && !table.has(kTimeRole) && !data.columns.contains("date"))
    table.ignore(kDateRole);
  bool counts = false;
  if (table.has(kTimeRole) && table.has(kDateRole) && !read(time_text(table))) {
    const std::optional<SpeltTime> alone = read(table.cell(kTimeRole));
    counts = alone && alone->form == TimeForm::kNumber && alone->readings[0] < kFirstUnixTime &&
             (data.columns.contains("date") || !data.columns.contains("time") ||
              !data.accepted.has(Doubt::kTimes));
    if (!counts && (alone || !data.columns.contains("date"))) table.ignore(kDateRole);
  }
  const std::string text(counts ? table.cell(kDateRole) : time_text(table));
  const std::optional<SpeltTime> own = read(text);
  if (!own && !text.empty()) return counts;  // Reading it says why.
  if (own && (own->form == TimeForm::kClock
                  ? !table.rows().time(table.first_column(table.has(kTimeRole) ? kTimeRole : kDateRole))
                  : own->form == TimeForm::kNumber && !table.has(kTimeRole) &&
                        has_match(text, R"(^\d\d?\.\d\d?$)"))) {
    data.accepted.raise(
        Doubt::kTimes,
        fmt::format(
            "{}: {} has no {}", table.where(), text,
            own->has_time_of_day
                ? "date, so a session that passes midnight is out of order; add --set data.columns.date=NAME"
                : "year; add it, or add --set data.time_format=%d.%m"));
  }
  doubt_unused_columns(table, data, own, has_date);
  return counts;
}

}  // namespace congru
