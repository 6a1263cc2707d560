#pragma once

// A language model's keys, batches and scores, and what `congru init` chooses for it.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "data/batches/windows.h"
#include "data/tables/column_roles.h"
#include "data/text_corpus.h"
#include "job/keys.h"
#include "models/init/chooser.h"
#include "models/network.h"

namespace congru::language {

// An evaluation reads its window in parts of this many time steps, to save memory.
constexpr Index kStepsEvaluatedAtOnce = 64;

inline KindRules kind_rules() {
  return {
      .name = "language",
      .data = {.columns = {text_column()}},
      .fixed_keys = {{"data.holdout_rows", "\"last\" for a language model, whose lines follow each other"},
                     {"model.bidirectional",
                      "false for a language model, which would otherwise read what it is to predict"}}};
}

struct Batch : Window {
  // Only in training.
  RowIndex input_ids;
  std::vector<Index> lane_numbers;
  RowIndex lane_ids;
  Candidates candidates;

  void index() {
    input_ids.build(inputs);
    lane_numbers.resize(lanes.count);
    std::iota(lane_numbers.begin(), lane_numbers.end(), lanes.first);
    lane_ids.build(lane_numbers);
  }
};

// Makes the batch of any slice.
class Batches {
 public:
  Batches(const Job& job, const Path& token_folder, Portion portion)
      : train_(job.train), portion_(portion), token_folder_(token_folder), sampler_(job, token_folder) {}

  void prepare(const Slice& slice, Batch& batch) {
    if (!streams_.contains(slice.split)) streams_.emplace(slice.split, ids_file(token_folder_, slice.split));
    const auto stream = streams_.at(slice.split).values();
    if (slice.split != Split::kTrain) return cut_evaluation_window(stream, slice.index, batch, portion_);
    cut_training_window(stream, train_, slice, batch, portion_);
    batch.index();
    sampler_.draw(batch.targets, slice.step, batch.candidates);
  }

 private:
  TrainSpec train_;
  Portion portion_;
  Path token_folder_;
  Sampler sampler_;
  std::map<Split, MappedArray<TokenId>> streams_;
};

struct Census {
  Index tokens = 0;  // With the ends of lines.
  Index bytes = 0;
  Index lines = 0;
  Index distinct = 0;
  Index seen_once = 0;
};

// Subwords are not learnt yet, so whole words stand in for them.
inline Census take_census(const DataSpec& data) {
  TokenCounter counter;
  Remarks made_again_later;
  for (const std::string& file : data.train)
    read_tokens(file, data, TextRules::of(data), counter, made_again_later);
  Census census{.tokens = counter.lines,
                .lines = counter.lines,
                .distinct = counter.seen.size(),
                .seen_once = std::ranges::count(counter.counts, 1)};
  for (Index id = 0; id < std::ssize(counter.counts); ++id) {
    census.tokens += counter.counts[id];
    census.bytes += counter.counts[id] * std::ssize(counter.seen.token(id));
  }
  return census;
}

// Why words would be a poor unit for this text, if they would.
inline std::string_view case_against_words(const Census& words) {
  if (words.bytes > 20 * words.tokens) return "the text has few spaces";
  if (words.tokens < 2'000'000 && 20 * words.seen_once > words.tokens) {
    return "most words are too rare here to be learnt";
  }
  return {};
}

inline void choose_for_characters(const Chooser& choose, const Census& text) {
  choose("model.embedding", 64);
  choose("model.layers", text.tokens < 500'000 ? 1 : 2);
  choose("model.dropout", text.tokens < 500'000 ? 0.2 : 0.1, "raise it if the valid loss rises");
}

inline void choose_for_words(const Chooser& choose, const Census& text) {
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

inline std::string choose_keys(const Chooser& choose) {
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
  if (text.lines >= 100 && data.valid.empty()) {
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

class KindWithoutNetwork : public Kind {
 public:
  KindWithoutNetwork() : Kind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  Corpus scan(const Job& job, const Path& token_folder) const override {
    return scan_text(job, token_folder);
  }
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    return encode_text(job, lexicon, token_folder);
  }

  std::vector<std::string_view> options() const override { return {"temperature", "top", "length"}; }
  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    return {{"perplexity", std::exp(score.mean()), score.mean() < std::log(10.0) ? 3 : 2}};
  }
  double quality(const Job& /*job*/, const Score& score) const override { return -score.mean(); }

 private:
  void fit(const Job& job, const Corpus& corpus, const RecordSample& sample,
           ModelInfo& model_info) const override {
    const Index tokens = corpus[Split::kTrain].size;
    start_output_from_frequencies(model_info, corpus.counts);
    model_info.steps_per_epoch = steps_per_epoch(tokens, job.train);
    Workload& work = model_info.workload;
    const Index evaluated =
        std::max(corpus[Split::kValid].evaluation_tokens, corpus[Split::kTest].evaluation_tokens);
    // The GRU reads a sixteenth of those at a time. Its outputs are kept, and the scored ones copied twice.
    work.evaluation_floats =
        evaluation_floats(model_info, sample, divide_up(evaluated, 16), kStepsEvaluatedAtOnce) +
        3 * evaluated * job.model.hidden;
    // The kernel takes back mapped ids when it needs the memory, so only some of a long text counts.
    work.host_bytes += 4 * std::min<Index>(tokens, 1 << 24);
    if (model_info.steps_per_epoch > 0) return;
    throw UsageError(
        "{} is too short: it has {} tokens to train on, and train.batch = {} needs {}; add text, or lower "
        "train.batch to {} or less",
        job.data.train.front(), tokens, job.train.batch, 2 * job.train.batch, std::max<Index>(1, tokens / 2));
  }
};

}  // namespace congru::language
