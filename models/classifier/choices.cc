#include "models/classifier/choices.h"

#include <algorithm>

#include "base/wording.h"
#include "data/example_corpus.h"
#include "models/init/example_choices.h"

namespace congru::classifier {
namespace {

using Census = ExampleCensus;

// Why words would be a poor unit for these texts, if they would.
std::string_view case_against_words(const Census& words) {
  if (words.inputs.bytes > 20 * words.inputs.tokens) return "the texts have few spaces";
  const bool rare = 2 * (words.inputs.distinct - words.inputs.repeated) > words.inputs.tokens;
  return rare && words.inputs.tokens < 3 * words.examples ? "the texts are short, and most words occur once"
                                                          : "";
}

Census choose_tokens(const Chooser& choose) {
  choose("data.tokens", "punctuation", "words, with punctuation split off");
  choose("data.lowercase", true);
  choose("data.normalize", "nfkc");
  Census census = take_example_census(choose.job());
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
Index choose_replay(const Chooser& choose, const Job& given, const Census& texts) {
  constexpr Index kEnoughTexts = 100;
  const Index each = choose.is_open("data.replay")
                         ? std::min(kEnoughTexts, divide_up(texts.examples, texts.targets.distinct))
                         : given.data.replay;
  if (given.model.from.empty() || 4 * std::ranges::min(texts.label_counts) > each) return 0;
  if (!can_replay(RunFiles(given.model.from))) {
    if (!choose.is_open("data.replay") || std::ranges::min(texts.label_counts) > 0) return 0;
    throw UsageError(
        "{} lacks some labels of the model in {}, which would forget them; add texts for every label, "
        "restore that run's token-ids folder, or add --set data.replay=0 to let it forget",
        given.data.train.front(), given.model.from);
  }
  choose("data.replay", each, "texts of the earlier run, for labels that have fewer here");
  Index added = 0;
  for (const Index count : texts.label_counts) added += std::max<Index>(0, each - count);
  return added;
}

}  // namespace

std::string choose_keys(const Chooser& choose) {
  Census texts = choose_tokens(choose);
  const Job given = choose.job();
  choose_validation(choose, given, texts, 10'000);
  std::string summary = fmt::format("A classifier for {} with {}.", counted(texts.examples, "text"),
                                    counted(texts.targets.distinct, "label"));
  texts.examples += choose_replay(choose, given, texts);
  const bool many = texts.examples >= 50'000;
  choose("model.embedding", 128);
  choose("model.bidirectional", true);
  // Each feature's maximum finds about one phrase, so many labels need many features.
  const Index labels = std::ssize(texts.label_counts);
  choose("model.hidden", many ? 128 : labels > 20 ? 256 : 64);
  if (labels > 20 && given.model.samples == 0) choose("train.smoothing", 0.1);
  // Pretrained vectors have little to spare for dropout.
  const bool has_vectors = !given.model.vectors.empty();
  choose.optional_layer(given, "model.bag", "bag.weight",
                        many || has_vectors || given.data.tokens == TokenKind::kChar ? 0 : 128,
                        "a bag of words beside the GRU, since the texts are few");
  choose("model.dropout", many || has_vectors ? 0.25 : 0.5, "raise it if the valid loss rises");
  if (has_vectors && given.train.optimizer.kind == OptimizerKind::kAdam) choose("train.weight_decay", 0.1);
  const Index batch = choose.batch(given, std::clamp<Index>(texts.examples / 40, 4, many ? 64 : 32));
  choose("train.length", std::clamp<Index>(round_up(texts.usual_length, 32), 64, 1024));
  const Index steps = given.model.from.empty() ? 1000 + 30 * labels : 600;
  choose.schedule(given, epochs_for(steps, batch, texts, texts.examples < 500'000 ? 5 : 3, 30), 0.003);
  choose("train.clip", 5.0);
  return summary;
}

}  // namespace congru::classifier
