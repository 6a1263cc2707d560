// What `congru init` chooses for a language model.

#include <algorithm>

#include "launch/init/chooser.h"
#include "worker/data/tokenizer.h"
#include "worker/data/vocabulary.h"

namespace congru {
namespace {

struct Census {
  Index tokens = 0;  // With the ends of lines.
  Index bytes = 0;
  Index lines = 0;
  Index distinct = 0;
  Index seen_once = 0;
};

class Counter final : public TokenSink {
 public:
  void token(std::string_view text) override {
    const TokenId id = seen_.find_or_add(text);
    counts_.resize(seen_.size());
    ++counts_[id];
    ++census_.tokens;
    census_.bytes += std::ssize(text);
  }
  void end_line() override {
    ++census_.tokens;
    ++census_.lines;
  }
  Census finish() {
    census_.distinct = seen_.size();
    census_.seen_once = std::ranges::count(counts_, 1);
    return census_;
  }

 private:
  Vocabulary seen_;
  std::vector<Index> counts_;
  Census census_;
};

Census take_census(const DataSpec& data) {
  Counter counter;
  for (const std::string& file : data.train) read_tokens(file, data, counter);
  return counter.finish();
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
  if (text.seen_once > 0 && 10 * text.seen_once < text.tokens)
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

std::string choose_for_text(const Chooser& choose, const Job& given) {
  DataSpec data = given.data;
  Census text = take_census(data);
  const std::string_view objection = choose.is_open("data.tokens") ? case_against_words(text) : "";
  if (!objection.empty()) {
    data.tokens = TokenKind::kChar;
    text = take_census(data);
  }
  const bool characters = data.tokens == TokenKind::kChar;
  choose("data.tokens", characters ? "char" : "word", objection);
  if (text.lines >= 100 && data.valid.empty()) {
    choose("data.holdout", text.tokens < 5'000'000 ? 0.05 : 0.01, "the last lines, for validation");
  }
  (characters ? choose_for_characters : choose_for_words)(choose, text);
  if (!characters && text.distinct - text.seen_once > 20'000 && given.train.smoothing == 0)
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

}  // namespace congru
