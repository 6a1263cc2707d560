#include "models/reader/answers.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/line_reader.h"
#include "data/text/unicode.h"
#include "job/values.h"

namespace congru {
namespace {

bool begins_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

// In small letters, without ASCII punctuation and without articles.
std::vector<std::string> plain_words(std::string_view answer) {
  std::string text = lowercased(answer);
  std::erase_if(text, [](unsigned char byte) { return byte < 0x80 && std::ispunct(byte) != 0; });
  for (const Range run : words_in(text, TokenKind::kPunctuation)) {
    const std::string_view word = std::string_view(text).substr(run.first, run.count);
    if (word == "a" || word == "an" || word == "the") text.replace(run.first, run.count, run.count, ' ');
  }
  std::vector<std::string> words;
  for (const Range run : words_in(text, TokenKind::kWord)) {
    // In a script without spaces each character counts, as in the scores of MLQA and CMRC.
    bool goes_on = false;
    for (auto at = static_cast<std::size_t>(run.first); std::cmp_less(at, run.end());) {
      const std::size_t start = at;
      const bool stands_alone = script_of(next_character(text, at)) != Script::kOther;
      if (stands_alone || !goes_on) words.emplace_back();
      words.back() += text.substr(start, at - start);
      goes_on = !stands_alone;
    }
  }
  return words;
}

double f1_of(std::vector<std::string> one, std::vector<std::string> other) {
  std::ranges::sort(one);
  std::ranges::sort(other);
  std::vector<std::string> shared;
  std::ranges::set_intersection(one, other, std::back_inserter(shared));
  return shared.empty()
             ? 0
             : 2.0 * static_cast<double>(shared.size()) / static_cast<double>(one.size() + other.size());
}

// Every byte keeps its place.
std::string in_small_letters_on_one_line(std::string_view text) {
  std::string plain = ascii_lowercase(std::string(text));
  std::ranges::replace_if(
      plain, [](char byte) { return byte == '\n' || byte == '\r' || byte == '\t'; }, ' ');
  return plain;
}

// Of several places it takes the one nearest to the given start, since programs count characters in different
// ways. Without a start, it takes the first that is whole words.
std::optional<FoundAnswer> search(std::string_view passage, std::span<const Range> words,
                                  std::string_view answer, std::optional<Index> start) {
  std::optional<FoundAnswer> best;
  Index best_distance = 0;
  Index character = 0;
  for (std::size_t last = 0, at = 0; !answer.empty() && (at = passage.find(answer, at)) != std::string::npos;
       last = at++) {
    character += characters_before(passage.substr(last), static_cast<Index>(at - last));
    const Range bytes{static_cast<Index>(at), std::ssize(answer)};
    const auto first = std::ranges::upper_bound(words, bytes.first, {}, &Range::end);
    const auto end = std::ranges::lower_bound(words, bytes.end(), {}, &Range::first);
    if (first >= end) continue;
    const bool is_whole = first->first == bytes.first && (end - 1)->end() == bytes.end();
    const Index distance = start ? std::abs(character - std::clamp<Index>(*start, 0, std::ssize(passage)))
                           : is_whole ? 0
                                      : 1;
    if (best && distance >= best_distance) continue;
    best = FoundAnswer{{first - words.begin(), end - first}, is_whole, start && distance > 0};
    best_distance = distance;
  }
  return best;
}

}  // namespace

std::vector<Range> words_in(std::string_view text, TokenKind tokens) {
  std::vector<Range> words;
  bool may_go_on = false;
  for (std::size_t at = 0; at < text.size();) {
    const auto first = static_cast<Index>(at);
    const char32_t character = next_character(text, at);
    const bool joins = !is_space(character) && tokens != TokenKind::kChar &&
                       (tokens != TokenKind::kPunctuation || is_word_character(character));
    if (!is_space(character)) {
      if (!joins || !may_go_on) words.push_back({first, 0});
      words.back().count = static_cast<Index>(at) - words.back().first;
    }
    may_go_on = joins;
  }
  return words;
}

Index characters_before(std::string_view text, Index byte) {
  return std::ranges::count_if(text.substr(0, byte), begins_character);
}

std::optional<FoundAnswer> find_answer(std::string_view passage, std::span<const Range> words,
                                       const Question& question) {
  if (question.answers.empty()) return std::nullopt;
  const std::string_view given = question.answers.front();
  const std::string_view answer = stripped(given);
  std::optional<Index> start = question.start;
  if (start && !answer.empty())
    *start =
        std::min<Index>(*start, std::ssize(passage)) + characters_before(given, answer.data() - given.data());
  if (const std::optional<FoundAnswer> found = search(passage, words, answer, start)) return found;
  return search(in_small_letters_on_one_line(passage), words, in_small_letters_on_one_line(answer), start);
}

AnswerScore score_answer(std::string_view answer, std::span<const std::string_view> right_answers) {
  const std::vector<std::string> own = plain_words(answer);
  AnswerScore best;
  for (const std::string_view right : right_answers) {
    const std::vector<std::string> theirs = plain_words(right);
    best = {std::max(best.exact_match, own == theirs ? 1.0 : 0.0), std::max(best.f1, f1_of(own, theirs))};
  }
  return best;
}

}  // namespace congru
