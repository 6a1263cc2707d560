#include "models/reader/spelling.h"

#include <algorithm>

#include "data/text/unicode.h"
#include "models/reader/answers.h"

namespace congru::reader {

Path spellings_file(const Path& token_folder) { return token_folder / "spellings"; }

void Speller::append(std::string_view text, std::span<const Range> words, std::vector<TokenId>& numbers) {
  for (const Range bytes : words) {
    const std::string_view word = text.substr(bytes.first, bytes.count);
    if (numbers.emplace_back(written_.find_or_add(word)) == spellings_.size())
      spellings_.push_back(spell(word));
  }
}

Index Speller::unknown_in(Tokens numbers) const {
  return std::ranges::count(numbers, kUnknown, [this](TokenId number) { return spellings_[number].word; });
}

Spelling Speller::spell(std::string_view word) {
  Spelling made{lexicon_.inputs.find(rules_.prepared(word)), any_case_.find_or_add(lowercased(word))};
  for (const Range letter : words_in(word, TokenKind::kChar)) {
    if (made.letter_count < kMostLetters)
      made.letters.at(made.letter_count++) =
          lexicon_.characters.value().find(word.substr(letter.first, letter.count));
  }
  return made;
}

}  // namespace congru::reader
