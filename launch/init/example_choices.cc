// What `congru init` chooses for a classifier, a recommender or a translator.

#include <algorithm>
#include <cmath>

#include "base/wording.h"
#include "launch/init/census.h"
#include "launch/init/chooser.h"
#include "worker/data/example_corpus.h"

namespace congru {
namespace {

using Census = ExampleCensus;

// The first look at the data, which may show that its table has no header.
Census first_census(const Chooser& choose, Job job) {
  Census census = take_example_census(job);
  if (!census.header_is_data || !choose.is_open("data.header")) return census;
  choose("data.header", false, "the first row looks like the others");
  job.data.header = false;
  return take_example_census(job);
}

// Why words would be a poor unit for these texts, if they would.
std::string_view case_against_words(const Census& words) {
  if (words.inputs.bytes > 20 * words.inputs.tokens) return "the texts have few spaces";
  const bool rare = 2 * (words.inputs.distinct - words.inputs.repeated) > words.inputs.tokens;
  return rare && words.inputs.tokens < 3 * words.examples ? "the texts are short, and most words occur once"
                                                          : "";
}

void choose_min_count(const Chooser& choose, const Job& job, const Census& census) {
  const auto mostly_repeated = [](const Census::Side& side) {
    return 4 * (side.distinct - side.repeated) < side.tokens;
  };
  if (!(job.input_is_subwords() && (job.target_is_subwords() || job.model.kind == ModelKind::kClassifier)) &&
      mostly_repeated(census.inputs) && mostly_repeated(census.targets))
    choose("data.min_count", 2, "a token that occurs once becomes <unk>");
}

Census choose_classifier_tokens(const Chooser& choose) {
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

// More text supports more subwords. A script such as Chinese needs most of them for its characters.
Index subwords_for(const Census::Side& words) {
  const auto by_size = static_cast<Index>(5 * std::sqrt(static_cast<double>(words.bytes)));
  return std::min<Index>(32'000,
                         round_up(std::max(by_size, kFewestSubwords + words.characters * 10 / 9 + 100), 100));
}

Census choose_translator_tokens(const Chooser& choose) {
  // NFKC would change what the translator writes, such as Chinese punctuation.
  choose("data.normalize", "nfc");
  const bool has_vectors = !choose.job().model.vectors.empty();
  choose("data.tokens", has_vectors ? R"({ source = "punctuation", target = "subword" })" : "subword",
         "any text goes in, and plain text comes out");
  Job job = choose.job();
  const bool sized = job.input_is_subwords() && job.target_is_subwords() && job.model.from.empty() &&
                     choose.is_open("data.max_vocabulary");
  if (sized) {
    job.data.tokens = TokenKind::kPunctuation;
    const Census words = first_census(choose, job);
    choose("data.max_vocabulary", std::max(subwords_for(words.inputs), subwords_for(words.targets)),
           "subwords for each side");
  }
  Census census = first_census(choose, choose.job());
  choose_min_count(choose, choose.job(), census);
  return census;
}

// New texts that lack a label, or have few of it, would make the model unlearn it.
Index choose_replay(const Chooser& choose, const Job& given, const Census& texts) {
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

// With a small holdout the scores are too noisy to choose the best epoch by, so they are only shown.
void choose_validation(const Chooser& choose, const Job& given, const Census& census, Index most_held) {
  constexpr Index kFewestExamples = 200;
  constexpr Index kFewestToChooseBy = 500;
  double share = given.data.holdout;
  if (given.data.valid.empty() && choose.is_open("data.holdout") && census.examples >= kFewestExamples) {
    const double thousandths =
        std::ceil(1000 * static_cast<double>(most_held) / static_cast<double>(census.examples));
    share = 40 * census.spare >= census.examples ? std::min(50.0, thousandths) / 1000 : 0;
    choose("data.holdout", share,
           share > 0 ? "for validation" : "too many labels or items occur only once to spare any");
    if (share > 0)
      choose("data.holdout_rows", "spread", "from all over the data, and never the last of a label or item");
  }
  if (!given.data.valid.empty() || share * static_cast<double>(census.examples) >= kFewestToChooseBy)
    choose("train.keep", "best", "the weights of the epoch with the best valid score");
}

Index epochs_for(Index steps, Index batch, const Census& census, Index fewest, Index most) {
  return std::clamp(divide_up(steps * batch, census.examples), fewest, most);
}

std::string choose_for_classifier(const Chooser& choose) {
  Census texts = choose_classifier_tokens(choose);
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

std::string choose_for_recommender(const Chooser& choose) {
  const Job given = choose.job();
  const Census sessions = first_census(choose, given);
  const Index items = sessions.inputs.distinct;
  const Index predictions = sessions.inputs.tokens - sessions.examples;
  choose_validation(choose, given, sessions, items < 200'000 ? 5'000 : 1'000);
  const bool tied = choose.is_open("model.tied")
                        ? choose.is_open("model.embedding") || choose.is_open("model.hidden")
                        : given.model.tied;
  choose("model.tied", tied, "one table for input and output");
  choose.widths(given, items < 5'000 || items > 500'000 ? 64 : 96, tied);
  choose("model.dropout", 0.3, "raise it if the valid loss rises");
  if (items > 5'000 && given.train.smoothing == 0)
    choose("model.samples", 2048, "a sampled softmax, since the items are many");
  const Index length = std::clamp<Index>(round_up(sessions.usual_length, 10), 20, 500);
  const Index each_step = std::clamp<Index>(predictions / 200, 64, 1024);
  const Index batch = std::max<Index>(4, each_step * sessions.examples / predictions);
  choose.batch(given, batch);
  choose("train.length", length);
  choose.schedule(given, epochs_for(3000, batch, sessions, predictions < 5'000'000 ? 10 : 4, 20), 0.005);
  choose("train.clip", 5.0);
  return fmt::format("A recommender for {} over {}.", counted(sessions.examples, "session"),
                     counted(items, "item"));
}

std::string choose_for_translator(const Chooser& choose) {
  const Census pairs = choose_translator_tokens(choose);
  const Job given = choose.job();
  choose_validation(choose, given, pairs, 1'000);
  const Index width = pairs.targets.tokens < 100'000 ? 128 : pairs.targets.tokens < 5'000'000 ? 256 : 512;
  choose("model.tied", true, "one table for the target's input and output");
  choose("model.embedding", std::min<Index>(width, 256));
  choose("model.hidden", width);
  choose("model.dropout", pairs.targets.distinct < 1'000 || width == 512 ? 0.1 : 0.3,
         "raise it if the valid loss rises");
  const bool sampled = choose.is_open("model.samples")
                           ? pairs.targets.repeated > 30'000 && given.train.smoothing == 0
                           : given.model.samples > 0;
  sampled ? choose("model.samples", 4096, "a sampled softmax, since the vocabulary is large")
          : choose("train.smoothing", 0.1);
  const Index batch = std::clamp<Index>(pairs.examples / 200, 8, 64);
  choose.batch(given, batch);
  choose("train.length", std::clamp<Index>(round_up(pairs.usual_length, 32), 64, 1024));
  choose.schedule(given, epochs_for(3200, batch, pairs, pairs.examples < 200'000 ? 6 : 4, 30),
                  width == 512 ? 0.001 : 0.002);
  choose("train.clip", 1.0);
  return fmt::format("A translator for {}.", counted(pairs.examples, "pair"));
}

}  // namespace

std::string choose_for_examples(const Chooser& choose) {
  const ModelKind kind = choose.job().model.kind;
  if (kind == ModelKind::kClassifier) return choose_for_classifier(choose);
  return (kind == ModelKind::kRecommender ? choose_for_recommender : choose_for_translator)(choose);
}

}  // namespace congru
