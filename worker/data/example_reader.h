#pragma once

#include "worker/data/examples.h"
#include "worker/data/lexicon.h"
#include "worker/data/remarks.h"

namespace congru {

// A UsageError if it is too long for a translator, whose attention takes memory by the product of two
// lengths.
void check_sentence(Tokens ids, std::string_view source, Index line);

// Reads a job's files as examples, numbering tokens as they come. Broken input is a UsageError.
class ExampleReader {
 public:
  ExampleReader(ExampleForm form, const DataSpec& data, Remarks& remarks);

  void read(Split split, ExampleWriter& out);
  const Lexicon& seen() const { return seen_; }
  // The most memory that it has held beside that.
  Index bytes_held() const { return bytes_held_; }

 private:
  using Files = std::vector<std::string>;

  void read_labelled_texts(const std::string& file, ExampleWriter& out);
  void read_pair_table(const std::string& file, ExampleWriter& out);
  void read_parallel_files(const std::string& source, const std::string& target, ExampleWriter& out);

  ExampleForm form_;
  const DataSpec& data_;
  Remarks& remarks_;
  Lexicon seen_;
  DateOrder date_order_ = DateOrder::kAuto;
  Index bytes_held_ = 0;
};

}  // namespace congru
