#include "data/tables/time_column.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/line_reader.h"

namespace congru {
namespace {

std::size_t reading_of(DateOrder order) { return static_cast<std::size_t>(order) - 1; }

}  // namespace

Time TimeColumn::read(std::string_view text, Index line) {
  if (const std::optional<Time> time = narrow(text, line)) return *time;
  TimeColumn all(file_, data_, order_, {});
  survey_([&](std::string_view other, Index other_line) { all.narrow(other, other_line); });
  possible_.reset().set(all.choose_reading());
  order_ = all.order_;
  return narrow(text, line).value();
}

std::optional<Time> TimeColumn::narrow(std::string_view text, Index line) {
  const std::optional<SpeltTime> spelt = parse_time(text, data_.time_format);
  std::bitset<kReadings> valid;
  for (std::size_t reading = 0; spelt && reading < kReadings; ++reading) {
    valid[reading] = spelt->readings.at(reading) &&
                     (spelt->form != TimeForm::kDate || data_.date_order == DateOrder::kAuto ||
                      reading == reading_of(data_.date_order));
  }
  if (!spelt || valid.none()) {
    throw UsageError(
        "{}:{}: {} is not a time{}. For another column, add --set data.columns.time=NAME, or \"none\" for "
        "the order of the rows",
        file_, line, excerpt(text),
        spelt ? " in the order that data.date_order gives; correct one of them"
        : data_.time_format.empty()
            ? "; write a number, or a date such as 2024-03-31 14:05:00, or set data.time_format"
            : " as data.time_format spells it; correct that, or set it to \"none\"");
  }
  if (is_rounded_number(text)) {
    data_.accepted.raise(
        Doubt::kTimes,
        fmt::format("{}:{}: {} has lost its last digits, and with them the order of the events; a "
                    "spreadsheet has rounded it, or a column of floats. Use the file from before that",
                    file_, line, excerpt(text)));
  }
  all_end_in_years_ =
      all_end_in_years_ && spelt->form == TimeForm::kNumber && could_be_date_with_year_last(text);
  if (count_ == 0) form_ = spelt->form;
  if (spelt->form != form_ || (possible_ & valid).none()) {
    throw UsageError(
        "{}:{}: the time {} is not in the same format as {} on line {}; spell all times alike, as numbers or "
        "as in 2024-03-31 14:05:00",
        file_, line, excerpt(text), excerpt(narrowed_by_.text), narrowed_by_.line);
  }
  if (count_++ == 0 || (possible_ & valid) != possible_) narrowed_by_ = {line, std::string(text)};
  possible_ &= valid;

  const auto& readings = spelt->readings;
  const std::optional<Time> first = readings.at(std::countr_zero(possible_.to_ulong()));
  if ((!possible_[1] || readings[1] == first) && (!possible_[2] || readings[2] == first)) return first;
  for (std::size_t reading = 0; reading < kReadings; ++reading) {
    const Time time = readings.at(reading).value_or(0);
    auto& [least, most] = spans_.at(reading);
    spans_.at(reading) =
        doubts_ == 0 ? std::pair(time, time) : std::pair(std::min(least, time), std::max(most, time));
  }
  if (doubts_++ == 0) first_doubt_ = {line, std::string(text)};
  day_is_in_doubt_ |= readings[0] != readings[1];
  doubts_with_point_ += std::abs(readings[0].value_or(0)) < std::abs(readings[1].value_or(0)) ? 1 : 0;
  return std::nullopt;
}

std::size_t TimeColumn::choose_reading() {
  const std::size_t first = std::countr_zero(possible_.to_ulong());
  const bool date = form_ == TimeForm::kDate;
  // A short year rarely comes first. It is in question only if that would bring the dates closer together.
  const std::size_t year_first = reading_of(DateOrder::kYearFirst);
  const auto span_of = [&](std::size_t reading) {
    return spans_.at(reading).second - spans_.at(reading).first;
  };
  if (date && first != year_first && order_ != DateOrder::kYearFirst && span_of(year_first) >= span_of(first))
    possible_.reset(year_first);
  if (possible_.count() == 1 && date) order_ = static_cast<DateOrder>(first + 1);
  if (possible_.count() == 1 || !(possible_[year_first] || day_is_in_doubt_)) return first;
  if (date && order_ != DateOrder::kAuto && possible_[reading_of(order_)]) return reading_of(order_);
  if (date) {
    throw UsageError(
        "{}:{}: in {}, and in every other date of this file, the day cannot be told from the {}; set "
        "data.date_order to \"dmy\" if the day comes first, {}",
        file_, first_doubt_.line, excerpt(first_doubt_.text), possible_[1] ? "month" : "year",
        possible_[2] ? R"("mdy" for the month, or "ymd" for the year)" : R"(or to "mdy" if the month does)");
  }
  // If every number has the same one mark, both readings put them in the same order.
  if (doubts_ == count_ && doubts_with_point_ % doubts_ == 0) return first;
  throw UsageError(
      "{}:{}: {} could be a fraction or a number of thousands; write the times without separators for "
      "thousands, or all with the same number of decimals",
      file_, first_doubt_.line, excerpt(first_doubt_.text));
}

void TimeColumn::finish() {
  if (form_ == TimeForm::kDate && possible_.count() == 1)
    order_ = static_cast<DateOrder>(std::countr_zero(possible_.to_ulong()) + 1);
  if (all_end_in_years_ && count_ > 0) {
    throw UsageError(
        "{}:{}: {} and all other times look like dates that end in the year; add --set "
        "data.time_format=%d%m%Y, or the like",
        file_, narrowed_by_.line, excerpt(narrowed_by_.text));
  }
}

}  // namespace congru
