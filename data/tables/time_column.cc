#include "data/tables/time_column.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/line_reader.h"

namespace congru {
namespace {

std::size_t reading_of(DateOrder order) { return static_cast<std::size_t>(order) - 1; }

}  // namespace

void TimeColumn::add(std::string_view text, Index line) {
  const std::optional<SpeltTime> spelt = parse_time(text);
  if (!spelt) {
    throw UsageError(
        "{}:{}: {} is not a time; write a number, or a date such as 2024-03-31 14:05:00. If this is the "
        "wrong column, name another with --set data.columns.time=NAME, or \"none\" for the order of the file",
        file_, line, excerpt(text));
  }
  has_time_of_day_ |= spelt->has_time_of_day;
  if (is_rounded_number(text)) {
    if (rounded_++ == 0) first_rounded_ = {line, std::string(text)};
  } else if (spelt->form == TimeForm::kNumber && text.find_first_of("eE") != std::string_view::npos) {
    has_whole_scientific_ = true;
  }
  std::bitset<kReadings> valid;
  for (std::size_t reading = 0; reading < kReadings; ++reading)
    valid[reading] = spelt->readings.at(reading).has_value();
  if (spelt->form == TimeForm::kDate && given_ != DateOrder::kAuto) {
    valid &= std::bitset<kReadings>().set(reading_of(given_));
    if (valid.none())
      throw UsageError(
          "{}:{}: {} is not a valid date in the order that data.date_order gives; correct the date or "
          "data.date_order",
          file_, line, excerpt(text));
  }
  if (times_.empty()) form_ = spelt->form;
  all_end_in_years_ = all_end_in_years_ && could_be_date_with_year_last(text);
  if (spelt->form != form_ || (possible_ & valid).none()) {
    throw UsageError(
        "{}:{}: the time {} is not in the same format as {} on line {}; spell all times alike, as numbers or "
        "as in 2024-03-31 14:05:00",
        file_, line, excerpt(text), excerpt(narrowed_by_.text), narrowed_by_.line);
  }
  if (times_.empty() || (possible_ & valid) != possible_) narrowed_by_ = {line, std::string(text)};
  possible_ &= valid;

  Doubt doubt{times_.size(), {}};
  std::optional<Time> time;
  bool differs = false;
  for (std::size_t reading = 0; reading < kReadings; ++reading) {
    if (!possible_[reading]) continue;
    doubt.readings.at(reading) = *spelt->readings.at(reading);
    differs |= time && time != spelt->readings.at(reading);
    time = spelt->readings.at(reading);
  }
  times_.push_back(time.value());
  if (!differs) return;
  if (doubts_.empty()) first_doubt_ = {line, std::string(text)};
  doubts_.push_back(doubt);
}

Time TimeColumn::span_of(std::size_t reading) const {
  const auto [least, most] = std::ranges::minmax_element(
      doubts_, {}, [&](const Doubt& doubt) { return doubt.readings.at(reading); });
  return most->readings.at(reading) - least->readings.at(reading);
}

std::size_t TimeColumn::choose_reading() {
  std::size_t first = 0;
  while (!possible_[first]) ++first;
  const bool date = form_ == TimeForm::kDate;
  // A short year rarely comes first. It is in question only if that would bring the dates closer together.
  const std::size_t year_first = reading_of(DateOrder::kYearFirst);
  if (date && possible_[year_first] && first != year_first && !doubts_.empty() &&
      order_ != DateOrder::kYearFirst && span_of(year_first) >= span_of(first))
    possible_.reset(year_first);
  const auto in_doubt = [&](const Doubt& doubt) {
    return possible_[year_first] || doubt.readings[0] != doubt.readings[1];
  };
  if (possible_.count() == 1 && date) order_ = static_cast<DateOrder>(first + 1);
  if (possible_.count() == 1 || std::ranges::none_of(doubts_, in_doubt)) return first;
  if (date && order_ != DateOrder::kAuto && possible_[reading_of(order_)]) return reading_of(order_);
  if (date) {
    throw UsageError(
        "{}:{}: in {}, and in every other date of this file, the day cannot be told from the {}; set "
        "data.date_order to \"dmy\" if the day comes first, {}",
        file_, first_doubt_.line, excerpt(first_doubt_.text), possible_[1] ? "month" : "year",
        possible_[2] ? R"("mdy" for the month, or "ymd" for the year)" : R"(or to "mdy" if the month does)");
  }
  // If every number has the same one mark, both readings put them in the same order.
  const auto has_point = [](const Doubt& doubt) {
    return std::abs(doubt.readings[0]) < std::abs(doubt.readings[1]);
  };
  const Index points = std::ranges::count_if(doubts_, has_point);
  if (doubts_.size() == times_.size() && (points == 0 || points == std::ssize(doubts_))) return first;
  throw UsageError(
      "{}:{}: {} could be a fraction or a number of thousands; write the times without separators for "
      "thousands, or all with the same number of decimals",
      file_, first_doubt_.line, excerpt(first_doubt_.text));
}

std::vector<Time> TimeColumn::finish() {
  // Short times may be exact: R and Go leave out the zeros at the end, but write a small e.
  const bool by_a_spreadsheet = rounded_ > 1 && first_rounded_.text.find('E') != std::string::npos;
  if (!has_whole_scientific_ && (by_a_spreadsheet || 2 * rounded_ > times_.size())) {
    throw UsageError(
        "{}:{}: {} has lost its last digits, and with them the order of the events; a spreadsheet has "
        "rounded "
        "it. Use the file from before it was opened there, or import that column as text",
        file_, first_rounded_.line, excerpt(first_rounded_.text));
  }
  if (all_end_in_years_ && !times_.empty()) {
    throw UsageError(
        "{}:{}: {} and all other times look like dates that end in the year; write them with separators, as "
        "in 25.03.2024",
        file_, narrowed_by_.line, excerpt(narrowed_by_.text));
  }
  const std::size_t reading = choose_reading();
  for (const Doubt& doubt : doubts_) times_[doubt.at] = doubt.readings.at(reading);
  return std::move(times_);
}

}  // namespace congru
