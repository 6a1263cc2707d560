#include "base/wording.h"

#include <fmt/ranges.h>

namespace congru {

std::string with_separators(Index number) {
  return number < 1000 ? std::to_string(number)
                       : fmt::format("{},{:03}", with_separators(number / 1000), number % 1000);
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", with_separators(count), noun, count == 1 ? "" : "s");
}

std::string in_seconds(double seconds) {
  return fmt::format("{} second{}", seconds, seconds == 1 ? "" : "s");
}

std::string in_units(Index bytes) {
  constexpr Index kMebibyte = 1 << 20;
  if (bytes < kMebibyte) return fmt::format("{} KiB", divide_up(bytes, 1024));
  if (bytes < 1024 * kMebibyte) return fmt::format("{} MiB", divide_up(bytes, kMebibyte));
  return fmt::format("{:.2f} GiB", static_cast<double>(bytes) / (1024 * kMebibyte));
}

std::string listed(const std::vector<std::string>& items) {
  constexpr Index kMostShown = 6;
  if (items.size() < 2) return items.empty() ? "none" : items.front();
  const Index count = std::ssize(items);
  const Index before = count <= kMostShown ? count - 1 : kMostShown - 2;
  return fmt::format("{} and {}", fmt::join(items.begin(), items.begin() + before, ", "),
                     count <= kMostShown ? items.back() : with_separators(count - before) + " more");
}

std::string replaced(const std::string& text, char letter, std::string_view with) {
  std::string result;
  for (const char one : text) result += one == letter ? with : std::string_view(&one, 1);
  return result;
}

std::string aligned(const Cells& rows) {
  std::vector<std::size_t> widths(rows.at(0).size());
  for (const auto& row : rows) {
    for (std::size_t col = 0; col < widths.size(); ++col)
      widths[col] = std::max(widths[col], row.at(col).size());
  }
  std::string text;
  for (const auto& row : rows) {
    if (!text.empty()) text += '\n';
    for (std::size_t col = 0; col + 1 < widths.size(); ++col)
      text += fmt::format("{:<{}}  ", row[col], widths[col]);
    text += row.back();
  }
  return text;
}

}  // namespace congru
