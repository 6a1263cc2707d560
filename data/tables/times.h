#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace congru {

// Wide enough for the nanoseconds since 1970.
using Time = long double;

enum class TimeForm : std::uint8_t { kNumber, kDate, kClock };

// A spelling can be read in up to three ways. A date's are day first, month first and year first. A number's
// are with a decimal point and with a decimal comma.
constexpr std::size_t kReadings = 3;

struct SpeltTime {
  TimeForm form = TimeForm::kNumber;
  // None where that reading gives no time. A date is in seconds, in UTC if it names a zone.
  std::array<std::optional<Time>, kReadings> readings;
  bool has_time_of_day = false;
};

// As 25032024 could, which does not sort as a number.
bool could_be_date_with_year_last(std::string_view text);

// A large number in scientific notation without all its digits, such as 1.71327E+12. Spreadsheets save long
// numbers that way.
bool is_rounded_number(std::string_view text);

// Nothing if no reading gives a time, or if any part of the text is not understood. `format` is as for
// strptime, with %f for a second's fraction. Without one, the usual spellings are understood.
std::optional<SpeltTime> parse_time(std::string_view text, const std::string& format = {});

}  // namespace congru
