#pragma once

#include <span>
#include <string_view>

#include "base/line_reader.h"

namespace congru {

// Pretrained vectors as GloVe, word2vec and fastText write them as text: a word and its numbers on each line,
// perhaps below a line with their count and width. Anything else is a UsageError with its line.
class VectorsFile {
 public:
  explicit VectorsFile(const Path& path);

  Index width() const { return width_; }
  // False at the end.
  bool next();
  // It may hold spaces.
  std::string_view word() const { return word_; }
  // Parsing takes most of the time, so it is done only for the words that are wanted.
  void read(std::span<float> values) const;

 private:
  bool next_filled_line();
  [[noreturn]] void refuse_line() const;

  LineReader lines_;
  Index width_ = 0;
  Index promised_ = 0;  // By the first line, or 0.
  Index count_ = 0;
  bool line_is_unread_ = false;
  std::string_view word_;
  std::string_view numbers_;
};

}  // namespace congru
