#include "data/tables/event_times.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "data/tables/times.h"
#include "job/values.h"

namespace congru {
namespace {

constexpr Time kFirstUnixTime = 1e8;

// With one of these as a word of its own, as in "click_time" and "clickTime" but not in "sentiment".
bool is_named_like_a_time(std::string_view name) {
  std::string words = " ";
  for (std::size_t at = 0; at < name.size(); ++at) {
    const auto letter = static_cast<unsigned char>(name[at]);
    if (at > 0 && std::isupper(letter) != 0 && std::islower(static_cast<unsigned char>(name[at - 1])) != 0)
      words += ' ';
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  words += ' ';
  return words.ends_with(" at ") ||
         std::ranges::any_of(std::array{" time ", " date ", " datetime ", "timestamp ", " hour ", " ts "},
                             [&](const char* word) { return words.find(word) != std::string::npos; });
}

// Whatever the column is called: a year with other numbers beside it, or the seconds, milliseconds and so on
// since 1970.
bool is_shaped_like_a_time(std::string_view cell) {
  constexpr std::size_t kLongest = 48;
  constexpr std::string_view kDigits = "0123456789";
  if (cell.size() > kLongest) return false;
  if (cell.find_first_not_of(kDigits) == std::string_view::npos)
    return cell.size() >= 10 && cell.size() % 3 == 1 && cell.starts_with('1');
  Index years = 0;
  Index small_numbers = 0;
  for (std::size_t at = 0; (at = cell.find_first_of(kDigits, at)) != std::string_view::npos;) {
    const std::string_view number = cell.substr(at, cell.find_first_not_of(kDigits, at) - at);
    years += number.size() == 4 && (number.starts_with("19") || number.starts_with("20")) ? 1 : 0;
    small_numbers += number.size() <= 2 ? 1 : 0;
    at += number.size();
  }
  return years == 1 && small_numbers > 0;
}

// 23.50 or 23.50.10
bool is_dotted_clock(std::string_view cell) {
  const std::optional<SpeltTime> joined = parse_time(fmt::format("2000-01-01 {}", cell));
  return joined && joined->has_time_of_day;
}

// To pass over a column with the times could train a session backwards. `dated` says that a date is read, so
// that only a finer time matters.
void check_unused_columns(const TableReader& table, bool dated, Remarks& remarks) {
  for (const auto& [column, cell] : table.unused_cells()) {
    const std::optional<SpeltTime> time = parse_time(cell);
    const bool number = time && time->form == TimeForm::kNumber;
    const bool named_so = is_named_like_a_time(table.header().names[column]);
    const bool unknown_form = (!time || number) && is_shaped_like_a_time(cell);
    const bool finer = (time && time->has_time_of_day) || (named_so && unknown_form);
    const std::string doubt = fmt::format("{}:{}: {} may hold the events' times", table.name(), table.line(),
                                          table.header().heading(column));
    if (finer || (!dated && time && (named_so || !number))) {
      throw UsageError(
          "{}; if it does, choose it with --set data.columns.time=NAME. Otherwise set data.columns.time to "
          "{}",
          doubt, dated ? "the date's column to go by the date alone" : "\"none\" for the order of the rows");
    }
    if (unknown_form || (named_so && (!time || number)))
      remarks.warnings.push_back(
          doubt + ", but is not read; data.columns.time names the column that orders the events");
  }
}

// A time that is read may still lack a part that another column has.
void check_for_other_parts(const TableReader& table, bool lacks_date, Remarks& remarks) {
  for (const auto& [column, cell] : table.unused_cells()) {
    const std::string small = ascii_lowercase(cell);
    const std::optional<SpeltTime> time = parse_time(cell);
    const bool offset = small.size() == 6 && (small[0] == '+' || small[0] == '-') && small[3] == ':';
    const bool date = lacks_date && time && time->form == TimeForm::kDate;
    if (small != "am" && small != "pm" && !offset && !date) continue;
    remarks.warnings.push_back(
        fmt::format("{}:{}: {} may hold a part of the events' times, but is not read; if so, {}",
                    table.name(), table.line(), table.header().heading(column),
                    date ? "name it with data.columns.date, and the time's column with data.columns.time"
                         : "join it to the time's column"));
  }
}

// The table has both. A time that has no date of its own goes together with the date.
void choose_between_time_and_date(TableReader& table, const Columns& given, Remarks& remarks) {
  const std::string_view cell = table.cell(kTimeRole);
  const std::optional<SpeltTime> time = parse_time(cell);
  if (!time || time->form == TimeForm::kClock) {
    if (!time && !is_dotted_clock(cell)) table.ignore(kDateRole);
    return;
  }
  if (time->form == TimeForm::kDate || time->readings[0] >= kFirstUnixTime) return table.ignore(kDateRole);
  // A small number may be a time of day, or a count of its own.
  if (!given.contains("time")) {
    throw UsageError(
        "{}:{}: the order of events could be in {} or in {}; choose one with --set data.columns.time=NAME, "
        "or "
        "name data.columns.date too if the first is a time of day",
        table.name(), table.line(), table.heading(kTimeRole), table.heading(kDateRole));
  }
  if (given.contains("date") || is_dotted_clock(cell)) return;
  remarks.warnings.push_back(
      fmt::format("{}: {} alone orders the events. If it is a time of day, write it like 14:05, so that {} "
                  "is used too; if not, set data.columns.date = \"none\"",
                  table.name(), table.heading(kTimeRole), table.heading(kDateRole)));
  table.ignore(kDateRole);
}

}  // namespace

void choose_time_columns(TableReader& table, const Columns& given, Remarks& remarks) {
  const bool had_date = table.has(kDateRole) || given.contains("date");
  if (table.has(kTimeRole) && table.has(kDateRole)) choose_between_time_and_date(table, given, remarks);
  const bool chosen = given.contains("time");
  if (chosen && !table.has(kTimeRole) && !given.contains("date")) table.ignore(kDateRole);
  if (!table.has(kTimeRole) && !table.has(kDateRole))
    return chosen ? void() : check_unused_columns(table, false, remarks);

  const std::string_view cell = table.cell(table.has(kTimeRole) ? kTimeRole : kDateRole);
  const std::optional<SpeltTime> time = parse_time(cell);
  if (!time) return;
  const bool number = time->form == TimeForm::kNumber;
  if (!chosen && !time->has_time_of_day && !(number && table.has(kTimeRole)))
    check_unused_columns(table, true, remarks);
  check_for_other_parts(table, !had_date && number && time->readings[0] < kFirstUnixTime, remarks);
  if (number && !table.has(kTimeRole) && cell.size() <= 5 && cell.find('.') != std::string_view::npos) {
    remarks.warnings.push_back(
        fmt::format("{}:{}: the date {} is read as a number; if it is a day and a month, add the year",
                    table.name(), table.line(), excerpt(cell)));
  }
}

}  // namespace congru
