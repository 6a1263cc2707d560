#pragma once

#include "data/batches/examples.h"
#include "data/batches/references.h"
#include "data/corpus.h"
#include "data/labels.h"

namespace congru {

// Attention takes memory by the product of two lengths, so a longer text is a UsageError.
constexpr Index kLongestAttendedText = 16384;
void check_length(Index tokens, std::string_view place);
// The same for ids that end in <eos>.
void check_sentence(Tokens ids, std::string_view source, Index line);

// Reads a job's files as examples, numbering tokens as they come. Broken input is a UsageError.
class ExampleReader {
 public:
  // Of `lexicon`, it uses only the subwords and the labels' spellings. It may sort in the folder `scratch`.
  ExampleReader(const Job& job, const Lexicon& lexicon, Path scratch, Remarks& remarks);

  // `references` may be null.
  void read(Split split, ExampleWriter& out, ReferenceWriter* references);
  const Lexicon& seen() const { return seen_; }
  // After the last split. Items that `known` has in another spelling get that spelling.
  void finish(const Vocabulary& known);
  // The most memory that it has held beside the tokens.
  Index bytes_held() const { return bytes_held_; }

 private:
  Tokens encode_labels(const PlacedText& cell, Index tokens);
  void read_sessions(Split split, ExampleWriter& out);

  const Job& job_;
  Path scratch_;
  TextRules input_rules_;
  TextRules target_rules_;
  Remarks& remarks_;
  Lexicon seen_;
  LabelNumbers label_numbers_;
  std::vector<TokenId> labels_;
  DateOrder date_order_ = DateOrder::kAuto;
  Index bytes_held_ = 0;
};

}  // namespace congru
