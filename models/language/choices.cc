#include "models/language/choices.h"

#include <algorithm>

#include "data/text_corpus.h"
#include "job/keys.h"

namespace congru::language {
namespace {

struct Census {
  Index tokens = 0;  // With the ends of lines.
  Index bytes = 0;
  Index lines = 0;
  Index distinct = 0;
  Index seen_once = 0;
  bool has_unknown = false;  // Its makers have replaced its rare words already.
};

// Subwords are not learnt yet, so whole words stand in for them.
Census take_census(const DataSpec& data) {
  TokenCounter counter;
  Remarks made_again_later;
  for (const std::string& file : data.train)
    read_tokens(file, data, TextRules::of(data), counter, made_again_later);
  Census census{.tokens = counter.lines,
                .lines = counter.lines,
                .distinct = counter.seen.size(),
                .seen_once = std::ranges::count(counter.counts, 1),
                .has_unknown = !counter.counts.empty() && counter.counts[kUnknown] > 0};
  for (Index id = 0; id < std::ssize(counter.counts); ++id) {
    census.tokens += counter.counts[id];
    census.bytes += counter.counts[id] * std::ssize(counter.seen.token(id));
  }
  return census;
}

// Why words would be a poor unit for this text, if they would.
std::string_view case_against_words(const Census& words) {
  if (words.bytes > 20 * words.tokens) return "the text has few spaces";
  if (words.tokens < 2'000'000 && 20 * words.seen_once > words.tokens) {
    return "most words are too rare here to be learnt";
  }
  return {};
}

void choose_for_characters(const Chooser& choose, const Census& text) {
  choose("model.embedding", 64);
  choose("model.layers", text.tokens < 500'000 ? 1 : 2);
  choose("model.dropout", text.tokens < 500'000 ? 0.2 : 0.1, "raise it if the valid loss rises");
}

void choose_for_words(const Chooser& choose, const Census& text) {
  if (!text.has_unknown && text.seen_once > 0 && 10 * text.seen_once < text.tokens)
    choose("data.min_count", 2, "a word that occurs once becomes <unk>");
  choose("model.layers", 1);
  choose("model.dropout",
         text.tokens < 200'000     ? 0.4
         : text.tokens < 5'000'000 ? 0.25
                                   : 0.1,
         "raise it if the valid loss rises");
  if (choose.is_open("model.embedding")) choose("model.tied", true, "one table for input and output");
}

}  // namespace

std::string choose_keys(const Chooser& choose) {
  choose("data.normalize", "nfc");
  if (!choose.job().model.vectors.empty())
    choose("data.tokens", "punctuation", "as the vectors have their words");
  const Job given = choose.job();
  DataSpec data = given.data;
  Census text = take_census(data);
  const std::string_view objection =
      choose.is_open("data.tokens") && given.model.vectors.empty() ? case_against_words(text) : "";
  if (!objection.empty()) {
    data.tokens = TokenKind::kChar;
    text = take_census(data);
  }
  const bool characters = data.tokens == TokenKind::kChar;
  choose("data.tokens", name_of(data.tokens), objection);
  choose.vocabulary_with_vectors(given, text.distinct, 0);
  // Held-out words that are mostly unknown would give a perplexity that means nothing.
  const bool can_be_scored = given.input_is_subwords() || (6 * text.seen_once < text.tokens &&
                                                           !data.max_vocabulary && data.min_count <= 2);
  if (text.lines >= 100 && data.valid.empty() &&
      (can_be_scored || given.train.keep == Keep::kBest || given.train.patience)) {
    choose("data.holdout", text.tokens < 5'000'000 ? 0.05 : 0.01, "the last lines, for validation");
  }
  (characters ? choose_for_characters : choose_for_words)(choose, text);
  if (!characters && !given.input_is_subwords() && text.distinct - text.seen_once > 20'000 &&
      given.train.smoothing == 0)
    choose("model.samples", 2048, "a sampled softmax, since the vocabulary is large");
  const Index width = text.tokens < (characters ? 50'000 : 200'000) ? 128
                      : text.tokens < 5'000'000                     ? 256
                                                                    : 512;
  choose.widths(given, width, given.model.tied);

  const Index length = characters ? 64 : 35;
  choose.batch(given, std::clamp<Index>(text.tokens / (20 * length), 1, text.tokens < 5'000'000 ? 32 : 64));
  choose("train.length", length);
  choose.schedule(
      given, std::clamp<Index>((characters ? 8'000'000 : 5'000'000) / text.tokens, 1, characters ? 20 : 10),
      0.003);
  choose("train.clip", 1.0);
  return fmt::format("A language model for {} {} in {} lines.", text.tokens,
                     characters ? "characters" : "words", text.lines);
}

}  // namespace congru::language
