#pragma once

#include "base/text_reader.h"
#include "job/job.h"

namespace congru {

// Cuts a file into its outermost JSON objects, whether it has one on each line or all in one list. It leaves
// the parsing to the caller, who need not fear deep nesting, nor Python's NaN and Infinity, which become
// null.
class JsonRecords {
 public:
  JsonRecords(const Path& path, const DataSpec& data, Index most_bytes)
      : reader_(TextReader::open(path, data.encoding, data.progress)), most_bytes_(most_bytes) {}

  // False at the end.
  bool next();
  // On one line.
  const std::string& text() const { return text_; }
  // Where it begins.
  Index line() const { return first_line_; }
  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  bool take(char& letter);
  bool find_start();

  TextReader reader_;
  Index most_bytes_;
  std::string_view rest_;
  std::string text_;
  Index line_ = 1;
  Index first_line_ = 0;
  bool in_list_ = false;
};

}  // namespace congru
