#include "data/tables/times.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <ctime>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/matrix.h"

namespace congru {
namespace {

using Readings = decltype(SpeltTime::readings);

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) { return letter >= 'a' && letter <= 'z'; }

template <class Number>
std::optional<Time> whole_of(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(number)) return std::nullopt;
  return number;
}

// Any mark but `point` must set off thousands.
std::optional<Time> number_with(std::string_view text, char point) {
  const std::size_t whole = std::min(text.find(point), text.size());
  const std::size_t first = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const bool grouped = text.substr(0, whole).find_first_of(".,' _") != std::string_view::npos;
  if (grouped && (text[first] == '0' || !is_digit(text[first]))) return std::nullopt;
  std::string digits;
  for (std::size_t at = text.starts_with('+') ? 1 : 0; at < text.size(); ++at) {
    if (grouped && at > first && at < whole && (whole - at) % 4 == 0) {
      if (std::string_view(".,' _").find(text[at]) == std::string_view::npos) return std::nullopt;
    } else {
      digits += at == whole ? '.' : text[at] == '.' ? ',' : text[at];
    }
  }
  return whole_of<Time>(digits);
}

// A run of digits or of letters, with the mark before it.
struct Part {
  char mark = ' ';
  std::string_view text;

  bool numeric() const { return is_digit(text.front()); }
  int number() const { return text.size() > 8 ? -1 : static_cast<int>(whole_of<int>(text).value_or(-1)); }
};
using WrittenParts = std::vector<Part>;

// Nothing if there is a character that is neither part nor separator. It could mean "PM".
std::optional<WrittenParts> parts_of(std::string_view text) {
  WrittenParts parts;
  char mark = ' ';
  for (std::size_t at = 0; at < text.size();) {
    std::size_t end = at;
    while (end < text.size() && (is_digit(text[at]) ? is_digit(text[end]) : is_letter(text[end]))) ++end;
    if (end > at) parts.push_back({mark, text.substr(at, end - at)});
    if (end == at && std::string_view(" \t-+/.,:'_()[]").find(text[at]) == std::string_view::npos)
      return std::nullopt;
    mark = end > at ? ' ' : text[at];
    at = std::max(end, at + 1);
  }
  return parts;
}

// From 1, for a name or its first three letters or more. Otherwise 0.
template <std::size_t kCount>
int place_among(const std::array<std::string_view, kCount>& names, std::string_view word) {
  const auto* found =
      std::ranges::find_if(names, [&](std::string_view name) { return name.starts_with(word); });
  return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

int month_named(std::string_view word) {
  return place_among<12>({"january", "february", "march", "april", "may", "june", "july", "august",
                          "september", "october", "november", "december"},
                         word);
}

bool says_nothing(const Part& part) {
  constexpr std::array<std::string_view, 6> kFillers{"st", "nd", "rd", "th", "of", "at"};
  return std::ranges::count(kFillers, part.text) > 0 ||
         place_among<7>({"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"},
                        part.text) > 0;
}

// Takes the time of day, with its zone, out of the parts.
class Clock {
 public:
  explicit Clock(WrittenParts& parts) : parts_(parts) {}

  bool found() const { return found_; }
  // Zero if there is none, and nothing if it is wrong.
  std::optional<Time> take() {
    while (at_ + 1 < parts_.size() && !(found_ = begins_here())) ++at_;
    if (!found_) return 0;
    std::array<int, 3> fields{};  // Hour, minute and second.
    if (parts_[at_].text == "t") pop();
    std::size_t given = 1;
    if (const Part first = pop(); first.text.size() > 2) {
      const int digits = first.text.size() == 4 ? first.number() * 100 : first.number();
      fields = {digits / 10000, digits / 100 % 100, digits % 100};
      given = first.text.size() / 2;
    } else {
      fields[0] = first.number();
      const std::string_view separator = next_follows(".") ? "." : ":";
      for (; given < fields.size() && next_follows(separator); ++given) fields.at(given) = pop().number();
    }
    // A spreadsheet may cut 14:05:30.2 down to 05:30.2, which is no time of day.
    if (given < fields.size() && next_follows(".,")) return std::nullopt;
    const Time fraction =
        next_follows(".,") ? whole_of<Time>(std::string("0.").append(pop().text)).value_or(0) : 0;
    if (next_is("am") || next_is("pm") || next_is("a") || next_is("p")) {
      if (fields[0] > 12) return std::nullopt;
      fields[0] = fields[0] % 12 + (pop().text.front() == 'p' ? 12 : 0);
      if (next_is("m")) pop();
    }
    if (std::ranges::min(fields) < 0 || fields[0] > 24 || fields[1] > 59 || fields[2] > 60)
      return std::nullopt;
    return (fields[0] * 60 + fields[1] - take_zone_minutes()) * 60 + fields[2] + fraction;
  }

 private:
  bool begins_here() const {
    const Part& part = parts_[at_];
    const Part& next = parts_[at_ + 1];
    if (part.text == "t") return next.numeric() && next.text.size() <= 6;
    // Dots separate hours and minutes only after the three parts of a date.
    const bool dotted = next.mark == '.' && next.numeric() && next.text.size() == 2 && part.mark != '.' &&
                        std::ranges::count_if(std::span(parts_).first(at_), std::not_fn(says_nothing)) == 3;
    return part.numeric() && part.text.size() <= 2 &&
           ((next.mark == ':' && next.numeric()) || dotted || next.text == "am" || next.text == "pm");
  }
  bool next_is(std::string_view word) const { return at_ < parts_.size() && parts_[at_].text == word; }
  bool next_follows(std::string_view marks) const {
    return at_ < parts_.size() && parts_[at_].numeric() &&
           marks.find(parts_[at_].mark) != std::string_view::npos;
  }
  Part pop() {
    const Part part = parts_[at_];
    parts_.erase(parts_.begin() + static_cast<Index>(at_));
    return part;
  }

  int take_zone_minutes() {
    using Zone = std::pair<std::string_view, int>;
    constexpr std::array kZones{Zone{"z", 0},    Zone{"utc", 0},  Zone{"gmt", 0},  Zone{"bst", 1},
                                Zone{"cet", 1},  Zone{"cest", 2}, Zone{"est", -5}, Zone{"edt", -4},
                                Zone{"cst", -6}, Zone{"cdt", -5}, Zone{"mst", -7}, Zone{"mdt", -6},
                                Zone{"pst", -8}, Zone{"pdt", -7}};
    const auto* zone = std::ranges::find_if(kZones, [&](const auto& entry) { return next_is(entry.first); });
    if (zone != kZones.end()) pop();
    if (!next_follows("+-") || parts_[at_].text.size() > 4)
      return zone == kZones.end() ? 0 : zone->second * 60;
    const Part offset = pop();
    int minutes =
        offset.text.size() > 2 ? offset.number() / 100 * 60 + offset.number() % 100 : offset.number() * 60;
    if (next_follows(":") && parts_[at_].text.size() == 2) minutes += pop().number();
    // Go repeats the zone by its name.
    if (std::ranges::any_of(kZones, [&](const auto& entry) { return next_is(entry.first); })) pop();
    return offset.mark == '-' ? -minutes : minutes;
  }

  WrittenParts& parts_;
  std::size_t at_ = 0;
  bool found_ = false;
};

std::optional<Time> seconds_to(const Part& year, const Part& month, const Part& day) {
  if (!year.numeric() || !day.numeric() || day.text.size() > 2) return std::nullopt;
  int number = year.number();
  if (year.text.size() == 2) number += number < 69 ? 2000 : 1900;  // As POSIX has it.
  const int months = month.numeric() ? month.number() : month_named(month.text);
  if ((year.text.size() != 2 && year.text.size() != 4) || months < 1 || months > 12) return std::nullopt;
  const auto date = std::chrono::year{number} / months / day.number();
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days{date}.time_since_epoch().count() * Time{86400};
}

Readings alike(std::optional<Time> time) { return {time, time, time}; }

Readings read_date(const WrittenParts& parts) {
  if (parts.size() == 1 && parts[0].text.size() == 8) {
    const std::string_view digits = parts[0].text;
    return alike(seconds_to({' ', digits.substr(0, 4)}, {' ', digits.substr(4, 2)}, {' ', digits.substr(6)}));
  }
  if (parts.size() != 3) return {};
  if (!parts[0].numeric()) return alike(seconds_to(parts[2], parts[0], parts[1]));
  if (parts[0].text.size() == 4) return alike(seconds_to(parts[0], parts[1], parts[2]));
  if (!parts[1].numeric()) return alike(seconds_to(parts[2], parts[1], parts[0]));
  return {seconds_to(parts[2], parts[1], parts[0]), seconds_to(parts[2], parts[0], parts[1]),
          seconds_to(parts[0], parts[1], parts[2])};
}

bool any(const Readings& readings) { return std::ranges::any_of(readings, &std::optional<Time>::has_value); }

std::optional<SpeltTime> parse_in_format(std::string text, std::string format) {
  // In a leap year, so that any day will do where the format has no year.
  std::tm fields{.tm_mday = 1, .tm_year = 100};
  std::string fraction = "0.";
  if (const std::size_t split = format.find("%f"); split != std::string::npos) {
    const char* rest = ::strptime(text.c_str(), format.substr(0, split).c_str(), &fields);
    for (; rest != nullptr && is_digit(*rest); text.erase(rest - text.c_str(), 1)) fraction += *rest;
    format.erase(split, 2);
  }
  if (const char* rest = ::strptime(text.c_str(), format.c_str(), &fields); rest == nullptr || *rest != '\0')
    return std::nullopt;
  const Time offset = fields.tm_gmtoff;
  return SpeltTime{TimeForm::kDate, alike(::timegm(&fields) - offset + whole_of<Time>(fraction).value_or(0)),
                   format.find("%M") != std::string::npos};
}

}  // namespace

bool could_be_date_with_year_last(std::string_view text) {
  if (text.size() == 12 || text.size() == 14) text = text.substr(0, 8);  // With a time of day.
  const std::optional<Time> number =
      text.size() == 7 || text.size() == 8 ? whole_of<Index>(text) : std::nullopt;
  const auto digits = static_cast<Index>(number.value_or(0));
  const auto [low, high] = std::minmax({digits / 1'000'000, digits / 10'000 % 100});
  return low >= 1 && low <= 12 && high <= 31 && digits % 10'000 >= 1970 && digits % 10'000 < 2070;
}

// R writes an exact 1e+09 with a small e, and C's %g rounds to six digits.
bool is_rounded_number(std::string_view text) {
  const std::size_t mark = std::min(text.find("E+"), text.find("e+"));
  if (mark == std::string_view::npos || text.find_first_not_of("0123456789.,") != mark) return false;
  const Time exponent = whole_of<Index>(text.substr(mark + 2)).value_or(0);
  const Index digits = std::ranges::count_if(text.substr(0, mark), is_digit);
  return exponent >= 8 && (text[mark] == 'E' ? digits > 0 && digits + 1 < exponent : digits == 6);
}

std::optional<SpeltTime> parse_time(std::string_view text, const std::string& format) {
  constexpr std::size_t kLongest = 100;
  if (!format.empty()) return parse_in_format(std::string(text), format);
  if (const auto count = whole_of<Index>(text)) return SpeltTime{TimeForm::kNumber, {count, count}};
  if (text.empty() || text.size() > kLongest) return std::nullopt;
  // JavaScript spells the zone out after its offset.
  const bool names_zone = text.ends_with(')') && text.find(" GMT") < text.find(" (");
  std::string small(names_zone ? text.substr(0, text.find(" (")) : text);
  // No-break spaces, and the words for year, month and day in Chinese, Japanese and Korean.
  for (const std::string_view space : {"\u00A0", "\u202F", "年", "月", "日", "년", "월", "일"}) {
    for (std::size_t at = small.find(space); at != std::string::npos; at = small.find(space))
      std::fill_n(&small[at], space.size(), ' ');
  }
  for (char& letter : small) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (small.find_first_of(":/") == std::string::npos) {
    if (const Readings number{number_with(small, '.'), number_with(small, ',')}; any(number))
      return SpeltTime{TimeForm::kNumber, number};
  }
  WrittenParts parts = parts_of(small).value_or(WrittenParts{});
  Clock clock(parts);
  const std::optional<Time> of_day = clock.take();
  std::erase_if(parts, says_nothing);
  if (!of_day) return std::nullopt;
  if (parts.empty() && clock.found()) return SpeltTime{TimeForm::kClock, alike(of_day), true};
  Readings readings = read_date(parts);
  for (std::optional<Time>& reading : readings) {
    if (reading) *reading += *of_day;
  }
  return any(readings) ? std::optional(SpeltTime{TimeForm::kDate, readings, clock.found()}) : std::nullopt;
}

}  // namespace congru
