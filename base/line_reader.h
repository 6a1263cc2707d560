#pragma once

#include <string>
#include <string_view>

#include "base/text_reader.h"

namespace congru {

// A text's lines, without their ends. One that is too long is a UsageError.
class LineReader {
 public:
  static constexpr std::size_t kLongestLine = 1 << 20;

  explicit LineReader(TextReader reader) : reader_(std::move(reader)) {}
  LineReader(const Path& path, const std::string& encoding, ScanProgress* progress = nullptr)
      : LineReader(TextReader::open(path, encoding, progress)) {}

  // False at the end.
  bool next();
  // Whether `next` has a whole line without waiting for more input.
  bool has_line_at_hand() const { return rest_.find('\n') != std::string_view::npos; }
  // What has arrived beyond the present line.
  std::string_view at_hand() const { return rest_; }

  const std::string& line() const { return line_; }
  const std::string& name() const { return reader_.name(); }
  Index number() const { return number_; }
  bool has_byte_order_mark() const { return reader_.has_byte_order_mark(); }

 private:
  TextReader reader_;
  std::string_view rest_;
  std::string line_;
  Index number_ = 0;
};

// Without white space, no-break spaces or byte order marks at either end.
std::string_view stripped(std::string_view text);
// In quotes, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace congru
