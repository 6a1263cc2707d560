#pragma once

#include "data/batches/example_batch.h"
#include "models/reader/spelling.h"

// An example's input is its passage. Its target is the answer's first and last word, and then the question.

namespace congru::reader {

constexpr Index kFlags = 2;  // Whether the other text has the word: as written, and in any letter case.

enum TargetPlace : std::size_t { kFirstWord, kLastWord, kQuestion };

// The passages of a batch, or its questions.
struct Texts : Ragged {
  // For each row of the padded sequence: its word's place among the batch's different words, and its flags.
  std::vector<Index> places;
  RowIndex place_ids;
  std::vector<float> flags;
};

struct Batch : ChosenExamples {
  Texts passages;
  Texts questions;
  std::vector<Index> firsts;
  std::vector<Index> lasts;
  // Of the batch's different words.
  RowIndex word_ids;
  Ragged letters;
  RowIndex letter_ids;

  // Makes the rest from `examples`.
  void arrange(std::span<const Spelling> spellings, Padding padding = Padding::kToLongest);

 private:
  void lay_out(Texts& own, Ids places, const Texts& other, std::span<const Spelling> spellings);

  std::vector<Index> list_;
  RowIndex all_;
  // For each flag: the last text that had a spelling, or a word in any case.
  std::vector<std::array<Index, kFlags>> last_seen_;
  Index texts_seen_ = 0;
};

}  // namespace congru::reader
