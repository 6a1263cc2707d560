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

// A time that has no date of its own goes together with the date.
void choose_between_time_and_date(TableReader& table, const DataSpec& data) {
  const std::optional<SpeltTime> alone = parse_time(table.cell(kTimeRole), data.time_format);
  const bool is_whole = alone && (alone->form == TimeForm::kDate || alone->readings[0] >= kFirstUnixTime);
  if (!is_whole && (data.columns.contains("date") || parse_time(time_text(table), data.time_format))) return;
  if (alone && !is_whole && !data.columns.contains("time")) {
    throw UsageError(
        "{}: the order of events could be in {} or in {}; choose one with --set data.columns.time=NAME, or "
        "name "
        "data.columns.date too if the first is a time of day",
        table.where(), table.heading(kTimeRole), table.heading(kDateRole));
  }
  table.ignore(kDateRole);
}

}  // namespace

std::string time_text(TableReader& table) {
  std::string text(table.has(kDateRole) ? table.filled_cell(kDateRole) : "");
  if (table.has(kTimeRole)) (text += text.empty() ? "" : " ") += table.filled_cell(kTimeRole);
  return text;
}

void choose_time_columns(TableReader& table, const DataSpec& data) {
  constexpr std::size_t kMostLookedAt = 1000;
  const bool chosen = data.columns.contains("time");
  const bool had_date = table.has(kDateRole) || data.columns.contains("date");
  if (table.has(kTimeRole) && table.has(kDateRole)) choose_between_time_and_date(table, data);
  if (chosen && !table.has(kTimeRole) && !data.columns.contains("date")) return table.ignore(kDateRole);
  const std::string text = time_text(table);
  const std::optional<SpeltTime> own = parse_time(text, data.time_format);
  if (!text.empty() && !own) return;  // Reading it says why.
  const auto doubt = [&](std::string_view fault) {
    data.accepted.raise(Doubt::kTimes, fmt::format("{}: {}", table.where(), fault));
  };
  const bool is_number = own && own->form == TimeForm::kNumber;
  if (is_number && !table.has(kTimeRole) && has_match(text, R"(^\d\d?\.\d\d?$)"))
    doubt(fmt::format("the date {} has no year; add it, or add --set data.time_format=%d.%m", text));
  if (own && own->form == TimeForm::kClock)
    doubt(
        "the times have no date, so a session that passes midnight is out of order; add --set "
        "data.columns.date=NAME");

  const bool is_coarse = own && !own->has_time_of_day && !(is_number && table.has(kTimeRole));
  const bool lacks_date = !had_date && is_number && own->readings[0] < kFirstUnixTime;
  const auto unused = table.unused_cells();
  for (const auto& [column, cell] : std::span(unused).first(std::min(unused.size(), kMostLookedAt))) {
    const std::optional<SpeltTime> time = parse_time(cell);
    const bool is_named = is_named_like_an_order(table.header().names[column]);
    const bool is_shaped = is_shaped_like_a_time(cell);
    const bool is_time = time && time->form != TimeForm::kNumber;
    if (!chosen && (own ? is_coarse && (is_time ? time->has_time_of_day : is_named && is_shaped)
                        : is_time || is_named || is_shaped)) {
      doubt(fmt::format(
          "{} may hold the events' times or their order; if it does, choose it with --set "
          "data.columns.time=NAME, and otherwise set data.columns.time to {}",
          table.heading_of(column), own ? "the date's column" : "\"none\" for the order of the rows"));
    }
    if (own &&
        (has_match(ascii_lowercase(cell), R"(^([ap]\.?m\.?|[-+]\d\d:\d\d)$)") || (lacks_date && is_time))) {
      doubt(fmt::format("{} may hold a part of the events' times; name {}", table.heading_of(column),
                        is_time ? "it with --set data.columns.date=NAME"
                                : R"(both parts, as in --set 'data.columns.time=["NAME", "NAME"]')"));
    }
  }
}

}  // namespace congru
