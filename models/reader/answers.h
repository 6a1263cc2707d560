#pragma once

#include <span>

#include "models/reader/questions.h"

// Finding an answer among a passage's words, and scoring one.

namespace congru {

// Where each word of the text is, in bytes. Subwords count as whole words.
std::vector<Range> words_in(std::string_view text, TokenKind tokens);

struct FoundAnswer {
  Range words;                // Those that it touches.
  bool is_whole = true;       // It begins and ends with them.
  bool is_misplaced = false;  // The question gives a start, and the answer is not there.
};

// The question's first answer, as it is spelt or else in another ASCII letter case or with other white space.
// Nothing, if the passage does not hold it.
std::optional<FoundAnswer> find_answer(std::string_view passage, std::span<const Range> words,
                                       const Question& question);

// The characters before that byte.
Index characters_before(std::string_view text, Index byte);

// An answer against the closest of the right ones, as SQuAD 1.1's own script scores it. Each is from 0 to 1.
struct AnswerScore {
  double exact_match = 0;
  double f1 = 0;
};
AnswerScore score_answer(std::string_view answer, std::span<const std::string_view> right_answers);

}  // namespace congru
