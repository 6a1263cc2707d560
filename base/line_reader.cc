#include "base/line_reader.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

bool LineReader::next() {
  line_.clear();
  while (!rest_.empty() || !(rest_ = reader_.next()).empty()) {
    const std::size_t end = rest_.find('\n');
    line_ += rest_.substr(0, end);
    if (line_.size() > kLongestLine) {
      throw UsageError("{}:{}: the line is longer than {} KiB; break it up", name(), number_ + 1,
                       kLongestLine >> 10U);
    }
    rest_.remove_prefix(end == std::string_view::npos ? rest_.size() : end + 1);
    if (end == std::string_view::npos) continue;
    ++number_;
    return true;
  }
  if (!line_.empty()) ++number_;
  return !line_.empty();
}

std::string_view stripped(std::string_view text) {
  const auto plain = [](char byte) { return byte > ' ' && byte < '\x7F'; };
  for (std::size_t before = 0;
       text.size() != before && !(text.empty() || (plain(text.front()) && plain(text.back())));) {
    before = text.size();
    for (const std::string_view blank : {" ", "\t", "\n", "\r", "\u00A0", "\uFEFF"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  std::size_t size = std::min({text.size(), kLongest, text.find_first_of("\n\r")});
  // Not inside a character.
  while (size < text.size() && (static_cast<unsigned char>(text[size]) & 0xC0U) == 0x80U) ++size;
  return fmt::format("\"{}{}\"", text.substr(0, size), size < text.size() ? "..." : "");
}

}  // namespace congru
