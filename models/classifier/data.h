#pragma once

// A classifier's keys, columns and scores, and what `congru init` chooses for it.

#include <algorithm>
#include <map>

#include "base/wording.h"
#include "data/example_corpus.h"
#include "data/tables/column_roles.h"
#include "models/examples/example_kind.h"
#include "models/init/example_choices.h"

namespace congru::classifier {

inline KindRules kind_rules() {
  const ColumnRole label{.key = "label",
                         .usual_names = {"label", "labels"},
                         .other_names = {"class", "category", "target", "sentiment", "intent", "topic", "tag",
                                         "labelname", "classname", "y"},
                         .recurs = true};
  return {
      .name = "classifier",
      .data = {.examples = ExampleForm::kLabelledText, .unit = "text", .columns = {text_column(), label}},
      .defaults = {"model.embedding=128", "model.hidden=128", "model.bidirectional=true", "train.length=256"},
      .fixed_keys = {{"model.tied", "false for a classifier, whose labels are not tokens"}}};
}

// An evaluation's tallies. After the first two, each label has three.
enum Tally : Index { kTexts, kRight, kFirstLabel };
enum LabelTally : Index { kPredicted, kActual, kBoth, kLabelTallies };

inline Index place_of(Index label, LabelTally tally) { return kFirstLabel + label * kLabelTallies + tally; }

inline Index labels_in(const Score& score) {
  return (std::ssize(score.tallies) - kFirstLabel) / kLabelTallies;
}

// The mean over the model's labels that occur or are predicted.
inline double macro_f1(const Score& score) {
  double sum = 0;
  double labels = 0;
  for (Index label = 0; label < labels_in(score); ++label) {
    const double involved = score.tally(place_of(label, kPredicted)) + score.tally(place_of(label, kActual));
    if (involved == 0) continue;
    sum += 2 * score.tally(place_of(label, kBoth)) / involved;
    ++labels;
  }
  return sum / std::max(1.0, labels);
}

// Adds one text to the score of a model with that many labels.
inline void tally(const TokenScore& text, TokenId label, Index labels, Score& score) {
  const Index predicted = text.ranked(0).id;
  ++score.tallies[kTexts];
  ++score.tallies[place_of(predicted, kPredicted)];
  if (label == kUnseen) return;
  score.loss += text.loss();
  ++score.tokens;
  ++score.tallies[place_of(label, kActual)];
  if (predicted != label) return score.mistakes.push_back(label * labels + predicted);
  ++score.tallies[kRight];
  ++score.tallies[place_of(label, kBoth)];
}

using Census = ExampleCensus;

// Why words would be a poor unit for these texts, if they would.
inline std::string_view case_against_words(const Census& words) {
  if (words.inputs.bytes > 20 * words.inputs.tokens) return "the texts have few spaces";
  const bool rare = 2 * (words.inputs.distinct - words.inputs.repeated) > words.inputs.tokens;
  return rare && words.inputs.tokens < 3 * words.examples ? "the texts are short, and most words occur once"
                                                          : "";
}

inline Census choose_tokens(const Chooser& choose) {
  choose("data.tokens", "punctuation", "words, with punctuation split off");
  choose("data.lowercase", true);
  choose("data.normalize", "nfkc");
  Census census = first_census(choose, choose.job());
  if (20 * census.inputs.with_dotless_i > census.inputs.tokens)
    choose("data.lowercase", "turkish", "the texts have the dotless i");
  const bool open = choose.is_open("data.tokens") && choose.job().model.vectors.empty();
  if (const std::string_view objection = open ? case_against_words(census) : ""; !objection.empty()) {
    choose("data.tokens", "char", objection);
    census = take_example_census(choose.job());
  }
  const Job job = choose.job();
  if (job.model.vectors.empty()) choose_min_count(choose, job, census);
  choose.vocabulary_with_vectors(job, census.inputs.distinct, 100'000);
  return census;
}

// New texts that lack a label, or have few of it, would make the model unlearn it.
inline Index choose_replay(const Chooser& choose, const Job& given, const Census& texts) {
  constexpr Index kEnoughTexts = 100;
  const Index each = choose.is_open("data.replay")
                         ? std::min(kEnoughTexts, divide_up(texts.examples, texts.targets.distinct))
                         : given.data.replay;
  if (given.model.from.empty() || !can_replay(RunFiles(given.model.from)) ||
      4 * std::ranges::min(texts.label_counts) > each)
    return 0;
  choose("data.replay", each, "texts of the earlier run, for labels that have fewer here");
  Index added = 0;
  for (const Index count : texts.label_counts) added += std::max<Index>(0, each - count);
  return added;
}

inline std::string choose_keys(const Chooser& choose) {
  Census texts = choose_tokens(choose);
  const Job given = choose.job();
  choose_validation(choose, given, texts, 10'000);
  std::string summary = fmt::format("A classifier for {} with {}.", counted(texts.examples, "text"),
                                    counted(texts.targets.distinct, "label"));
  texts.examples += choose_replay(choose, given, texts);
  const bool many = texts.examples >= 50'000;
  choose("model.embedding", 128);
  // Each feature's maximum finds about one phrase, so many labels need many features.
  const Index labels = std::ssize(texts.label_counts);
  choose("model.hidden", many ? 128 : labels > 20 ? 256 : 64);
  if (labels > 20 && given.model.samples == 0) choose("train.smoothing", 0.1);
  // Pretrained vectors have little to spare for dropout.
  const bool has_vectors = !given.model.vectors.empty();
  choose("model.dropout", many || has_vectors ? 0.25 : 0.5, "raise it if the valid loss rises");
  if (has_vectors && given.train.optimizer.kind == OptimizerKind::kAdam) choose("train.weight_decay", 0.1);
  const Index batch = std::clamp<Index>(texts.examples / 40, 4, many ? 64 : 32);
  choose.batch(given, batch);
  choose("train.length", std::clamp<Index>(round_up(texts.usual_length, 32), 64, 1024));
  const Index steps = given.model.from.empty() ? 1000 + 30 * labels : 600;
  choose.schedule(given, epochs_for(steps, batch, texts, texts.examples < 500'000 ? 5 : 3, 30), 0.003);
  choose("train.clip", 5.0);
  return summary;
}

class KindWithoutNetwork : public ExampleKind {
 public:
  KindWithoutNetwork() : ExampleKind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  std::vector<std::string_view> options() const override { return {"top"}; }

  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    return {{"accuracy", score.tally(kRight) / score.tally(kTexts)}, {"macro_f1", macro_f1(score)}};
  }

  std::vector<Confusion> confusions(const Score& score) const override {
    const Index labels = labels_in(score);
    std::map<Index, Index> counts;
    for (const Index mistake : score.mistakes) ++counts[mistake];
    std::vector<Confusion> all;
    for (const auto& [mistake, texts] : counts) all.push_back({mistake / labels, mistake % labels, texts});
    std::ranges::stable_sort(all, std::greater{}, &Confusion::texts);
    return all;
  }

  std::vector<LabelFigures> figures_by_label(const Score& score) const override {
    std::vector<LabelFigures> labels;
    for (Index label = 0; label < labels_in(score); ++label) {
      const auto count = [&](LabelTally tally) { return score.tally(place_of(label, tally)); };
      labels.push_back({count(kBoth) / std::max(1.0, count(kPredicted)),
                        count(kBoth) / std::max(1.0, count(kActual)), static_cast<Index>(count(kActual))});
    }
    return labels;
  }
};

}  // namespace congru::classifier
