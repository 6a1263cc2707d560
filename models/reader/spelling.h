#pragma once

#include <array>

#include "data/batches/examples.h"
#include "data/text/lexicon.h"

// A reader's examples number words as they are written, and a list of Spellings says what each number stands
// for.

namespace congru::reader {

constexpr Index kMostLetters = 16;  // Of a word. Further ones are not read.

// A word as it is written.
struct Spelling {
  TokenId word = kUnknown;  // Its row of the embedding.
  TokenId any_case = 0;  // Equal for words that differ only in letter case, and below the count of spellings.
  TokenId letter_count = 0;
  std::array<TokenId, kMostLetters> letters{};
};

Path spellings_file(const Path& token_folder);

// Turns texts into the numbers of their spellings.
class Speller {
 public:
  Speller(const Job& job, const Lexicon& lexicon) : rules_(lexicon.input_rules(job)), lexicon_(lexicon) {}

  // `words` are those of the text.
  void append(std::string_view text, std::span<const Range> words, std::vector<TokenId>& numbers);
  std::span<const Spelling> spellings() const { return spellings_; }
  Index unknown_in(Tokens numbers) const;

 private:
  Spelling spell(std::string_view word);

  TextRules rules_;
  const Lexicon& lexicon_;
  Vocabulary written_ = Vocabulary::bare();
  Vocabulary any_case_ = Vocabulary::bare();
  std::vector<Spelling> spellings_;
};

}  // namespace congru::reader
