#include "models/reader/scores.h"

#include <algorithm>
#include <cmath>

#include "models/reader/answers.h"
#include "models/reader/batch.h"

namespace congru::reader {

Range AnswerEnds::likeliest(Index longest) const {
  Range best{0, 1};
  for (Index first = 0; first < std::ssize(first_); ++first) {
    for (Range words{first, 1}; words.count <= longest && words.end() <= std::ssize(last_); ++words.count)
      best = log_probability(words) > log_probability(best) ? words : best;
  }
  return best;
}

std::vector<double> AnswerEnds::log_softmax(std::span<const float> scores) {
  std::vector<double> logs(scores.begin(), scores.end());
  const double highest = std::ranges::max(logs);
  double sum = 0;
  for (const double score : logs) sum += std::exp(score - highest);
  for (double& score : logs) score -= highest + std::log(sum);
  return logs;
}

Range bytes_of(std::string_view passage, TokenKind tokens, Range chosen) {
  const std::vector<Range> words = words_in(passage, tokens);
  return {words[chosen.first].first, words[chosen.end() - 1].end() - words[chosen.first].first};
}

void tally(Example example, std::string_view reference, TokenKind tokens, const AnswerEnds& ends,
           Range chosen, Score& score) {
  std::vector<std::string_view> texts;
  for (; !reference.empty(); reference.remove_prefix(texts.back().size() + 1))
    texts.push_back(reference.substr(0, reference.find('\0')));
  const Range bytes = bytes_of(texts.front(), tokens, chosen);
  const AnswerScore own =
      score_answer(texts.front().substr(bytes.first, bytes.count), std::span(texts).subspan(1));
  score += {.tallies = {1, own.exact_match, own.f1}};
  const Index first = example.target[kFirstWord];
  if (first != kUnseen) score += {-ends.log_probability({first, example.target[kLastWord] + 1 - first}), 2};
}

}  // namespace congru::reader
