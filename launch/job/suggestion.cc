#include "launch/job/suggestion.h"

#include <fmt/core.h>

#include <algorithm>

#include "launch/job/job_file.h"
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

// Collects choices, but none for a key that the user has set.
class Chooser {
 public:
  Chooser(Suggestion& suggestion, const Settings& overrides)
      : suggestion_(suggestion), overrides_(overrides) {}

  bool is_open(std::string_view key) const { return !overrides_.has(key); }

  template <class T>
  void operator()(const std::string& key, const T& value, std::string_view reason = {}) const {
    if (!is_open(key)) return;
    suggestion_.settings.add_override(fmt::format("{}={}", key, value),
                                      "the job that `congru init` suggests");
    suggestion_.reasons[key] = reason;
  }

 private:
  Suggestion& suggestion_;
  const Settings& overrides_;
};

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
  choose("model.hidden", text.tokens < 50'000 ? 128 : text.tokens < 5'000'000 ? 256 : 512);
  choose("model.layers", text.tokens < 500'000 ? 1 : 2);
  choose("model.dropout", text.tokens < 500'000 ? 0.2 : 0.1, "raise it if the valid loss rises");
}

void choose_for_words(const Chooser& choose, const Census& text) {
  if (text.seen_once > 0 && 10 * text.seen_once < text.tokens)
    choose("data.min_count", 2, "a word that occurs once becomes <unk>");
  choose("model.hidden", text.tokens < 200'000 ? 128 : text.tokens < 5'000'000 ? 256 : 512);
  choose("model.layers", 1);
  choose("model.dropout",
         text.tokens < 200'000     ? 0.4
         : text.tokens < 5'000'000 ? 0.25
                                   : 0.1,
         "raise it if the valid loss rises");
  if (choose.is_open("model.embedding")) choose("model.tied", true, "one table for input and output");
  if (text.distinct - text.seen_once > 20'000) {
    choose("model.samples", 2048, "a sampled softmax, since the vocabulary is large");
  }
}

void choose_schedule(const Chooser& choose, const Census& text, bool characters, const Job& given) {
  const Index length = characters ? 64 : 35;
  const Index batch = std::clamp<Index>(text.tokens / (20 * length), 1, text.tokens < 5'000'000 ? 32 : 64);
  const Index enough =
      std::clamp<Index>((characters ? 8'000'000 : 5'000'000) / text.tokens, 1, characters ? 20 : 10);
  const Index epochs = choose.is_open("train.epochs") ? enough : given.train.epochs;
  choose("train.batch", choose.is_open("train.slices") ? batch : std::max(batch, given.train.slices));
  choose("train.length", length);
  choose("train.epochs", epochs);
  if (given.train.optimizer.kind == OptimizerKind::kAdam) {
    choose("train.optimizer", "adam");
    choose("train.rate", 0.003);
  }
  if (epochs > 2 && choose.is_open("train.steps")) {
    choose("train.decay", 0.5, "halve the rate in each of the last epochs");
    choose("train.decay_after", epochs - std::min<Index>(3, epochs / 2));
  }
  choose("train.clip", 1.0);
}

}  // namespace

Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides) {
  Suggestion suggestion;
  std::vector<Value> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back({file, file});
  suggestion.settings.add({"data.train", {paths}, "the command line", std::filesystem::current_path()});
  suggestion.settings.add(overrides);
  const Chooser choose(suggestion, overrides);
  choose("train.batch", 1 << 20);  // For now, so that any number of slices passes.
  const Job given = resolve_job(suggestion.settings);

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
  if (given.model.tied) {
    // One width that the user gave, or else the chosen state's, serves for both.
    if (choose.is_open("model.hidden") && !choose.is_open("model.embedding"))
      choose("model.hidden", given.model.embedding);
    choose("model.embedding", suggestion.settings.find("model.hidden")->value.spelling);
  }
  choose_schedule(choose, text, characters, given);
  suggestion.summary = fmt::format("A language model for {} {} in {} lines.", text.tokens,
                                   characters ? "characters" : "words", text.lines);
  return suggestion;
}

}  // namespace congru
