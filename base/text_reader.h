#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace congru {

class ScanProgress;

bool is_known_encoding(const std::string& encoding);
bool is_utf8(std::string_view text);
// Of a new file for a model whose training files had the `earlier` one. Encodings of one byte a letter take
// any bytes, and so would garble UTF-8 without an error.
std::string encoding_of(const Path& path, const std::string& earlier);

// Streams a text as UTF-8, without a byte order mark and with every line ending as "\n". Anything that is not
// text in the stated encoding is a UsageError with its line, after all the text before it has been handed on.
//
// A carriage return alone ends a line only in a file that ends its lines that way. Elsewhere it stays "\r".
class TextReader {
 public:
  // A plain or gzipped file.
  static TextReader open(const Path& path, const std::string& encoding, ScanProgress* progress = nullptr);
  // Hands on what has arrived without waiting for more, so that a line can be answered at once.
  static TextReader standard_input(const std::string& encoding);

  TextReader(TextReader&&) noexcept;
  TextReader& operator=(TextReader&&) noexcept;
  ~TextReader();

  const std::string& name() const { return name_; }
  // The next part, in whole characters and valid until the next call. Empty at the end.
  std::string_view next();
  // Once `next` has been called.
  bool has_byte_order_mark() const { return has_byte_order_mark_; }

 private:
  using Source = std::function<Index(std::span<char>)>;
  class Decoder;

  TextReader(std::string name, const std::string& encoding, Source source);
  std::string_view unify_line_ends(std::string_view text);
  std::string describe_fault(bool binary) const;

  std::string name_;
  std::string encoding_;
  Source source_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<char> raw_;
  std::string unified_;
  std::optional<std::string> fault_;
  std::optional<bool> returns_end_lines_;  // Decided by the first part that has a line end.
  Index line_ = 1;
  bool has_byte_order_mark_ = false;
  bool at_start_ = true;
  bool at_end_ = false;
  bool after_return_ = false;
};

}  // namespace congru
