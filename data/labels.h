#pragma once

#include <map>

#include "data/corpus.h"
#include "data/text_rows.h"

namespace congru {

// Numbers labels as they come. "Spam" and "spam" are one, as are "1" and "1.0". It doubts two that are alike
// in other ways, such as "007" and "7".
class LabelNumbers {
 public:
  // A label that a model has already keeps its spelling.
  LabelNumbers(const DataSpec& data, const Vocabulary& known);

  TokenId id_of(std::string_view label, const PlacedText& place);
  // By id, each in its commonest spelling.
  Vocabulary labels() const;
  void report(Remarks& remarks) const;

 private:
  struct Spelling {
    TokenId label;
    Index count;
  };

  void add(std::string_view spelling, TokenId label, Index count);

  Accepted accepted_;
  Vocabulary spellings_ = Vocabulary::bare();
  std::vector<Spelling> uses_;                       // By spelling.
  std::map<std::string, TokenId> first_of_meaning_;  // A spelling.
  TokenId labels_ = 0;
};

// Refuses a classifier with one label, and doubts a column whose cells hardly repeat.
void check_labels(const Job& job, Corpus& corpus);

}  // namespace congru
