#include "models/reader/choices.h"

#include <algorithm>

#include "base/wording.h"
#include "models/init/example_choices.h"
#include "models/reader/answers.h"
#include "models/reader/scan.h"

namespace congru::reader {
namespace {

// As they do in a script without spaces.
bool most_answers_lie_inside_words(std::span<const Passage> passages, TokenKind tokens) {
  Index lead = 0;
  for (const Passage& passage : passages.first(std::min<std::size_t>(passages.size(), 1000))) {
    const std::vector<Range> words = words_in(passage.text, tokens);
    for (const Question& question : passage.questions) {
      if (const auto found = find_answer(passage.text, words, question)) lead += found->is_whole ? -1 : 1;
    }
  }
  return lead > 0;
}

}  // namespace

std::string choose_keys(const Chooser& choose) {
  choose("data.tokens", "punctuation");
  choose("data.lowercase", true);
  Remarks made_again_later;
  const std::vector<Passage> passages = passages_of(choose.job().data, Split::kTrain, made_again_later);
  if (most_answers_lie_inside_words(passages, choose.job().data.tokens))
    choose("data.tokens", "char", "most answers begin or end inside a word");
  const Job given = choose.job();
  ExampleCensus census;
  std::vector<Index> lengths;
  std::vector<Index> answers{1};
  for (const Passage& passage : passages) {
    census.examples += std::ssize(passage.questions);
    lengths.push_back(std::ssize(words_in(passage.text, given.data.tokens)));
    for (const Question& question : passage.questions) {
      for (const std::string& answer : question.answers)
        answers.push_back(std::ssize(words_in(answer, given.data.tokens)));
    }
  }
  // Whole passages are held out, and of fewer the share could round down to none.
  const std::vector<bool> held = choose_held_out(keys_of_passages(given.data, passages),
                                                 std::ssize(passages) / 20, given.data.holdout_rows);
  census.spare =
      lengths.size() >= 100 ? census.examples * std::ranges::count(held, true) / std::ssize(held) : 0;
  std::ranges::sort(answers);
  std::ranges::sort(lengths);
  if (census.examples >= 100) choose("data.min_count", 2, "a word that occurs once becomes <unk>");
  choose.vocabulary_with_vectors(given, count_written_words(passages, given.data.tokens).seen.size(),
                                 100'000);
  if (census.spare > 0 || !given.data.valid.empty()) choose_validation(choose, given, census, 2'000);
  choose("model.embedding", 50);
  choose("model.hidden", 75);
  choose("model.layers", 3);
  // A limit keeps out unlikely spans, but must leave room for the answers that the data has.
  const Index long_answer = answers[answers.size() * 19 / 20] <= 15 ? 0 : answers[answers.size() * 99 / 100];
  choose("model.longest_answer",
         long_answer <= 15 ? 15 : std::min<Index>(round_up(long_answer * 5 / 4, 5), 1000), "in tokens");
  choose("model.dropout", census.examples < 20'000 ? 0.3 : 0.15, "raise it if the valid loss rises");
  if (!given.model.vectors.empty())
    choose("model.frozen", "embedding.weight", "so that words of the vectors alone stay comparable");
  const Index batch = choose.batch(given, std::clamp<Index>(census.examples / 40, 4, 32));
  choose("train.length", std::clamp<Index>(round_up(lengths[lengths.size() * 199 / 200], 100), 100, 1000));
  choose.schedule(given, epochs_for(1000, batch, census, 3, 20), 0.002);
  choose("train.clip", 5.0);
  return fmt::format("A reader for {} about {}.", counted(census.examples, "question"),
                     counted(std::ssize(passages), "passage"));
}

}  // namespace congru::reader
