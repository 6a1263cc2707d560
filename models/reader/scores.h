#pragma once

#include "data/batches/examples.h"
#include "job/slice.h"

namespace congru::reader {

enum Tally : Index { kQuestions, kExactMatches, kF1, kTallies };

// Each word's log-probability to be the answer's first, and its last.
class AnswerEnds {
 public:
  AnswerEnds(std::span<const float> first_scores, std::span<const float> last_scores)
      : first_(log_softmax(first_scores)), last_(log_softmax(last_scores)) {}

  double log_probability(Range words) const { return first_[words.first] + last_[words.end() - 1]; }
  // Of equals, the earliest and then the shortest.
  Range likeliest(Index longest) const;

 private:
  static std::vector<double> log_softmax(std::span<const float> scores);

  std::vector<double> first_;
  std::vector<double> last_;
};

// The bytes of the passage from the first of those words to the last.
Range bytes_of(std::string_view passage, TokenKind tokens, Range chosen);

// Adds one question, with the words that the model has chosen.
void tally(Example example, std::string_view reference, TokenKind tokens, const AnswerEnds& ends,
           Range chosen, Score& score);

}  // namespace congru::reader
