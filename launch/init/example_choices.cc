// What `congru init` chooses for a classifier, a recommender or a translator.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/temporary_folder.h"
#include "base/wording.h"
#include "launch/init/chooser.h"
#include "worker/data/examples.h"
#include "worker/kind.h"

namespace congru {
namespace {

struct Side {
  Index tokens = 0;  // Without <eos>.
  Index distinct = 0;
  Index repeated = 0;  // Different tokens that occur twice or more.
};

struct Census {
  Index examples = 0;
  Index usual_length = 0;  // The length that 98% of the examples do not exceed.
  Index input_bytes = 0;
  Side inputs;
  Side targets;
  bool tail_is_typical = true;  // By its labels.
};

Side side_of(const std::vector<Index>& counts, Index first) {
  const auto real = std::span(counts).subspan(std::min(first, std::ssize(counts)));
  return {std::accumulate(real.begin(), real.end(), Index{0}), std::ssize(real),
          std::ranges::count_if(real, [](Index count) { return count > 1; })};
}

// A table that is sorted by label ends in few of them. Chance alone moves the shares by about the root of the
// labels over the texts.
bool tail_is_typical(const Examples& texts, std::span<const Index> label_counts) {
  const Index tail = std::max<Index>(1, texts.size() / 20);
  std::vector<double> shares(label_counts.size());
  for (Index at = texts.size() - tail; at < texts.size(); ++at)
    shares[texts[at].target[0]] += 1 / static_cast<double>(tail);
  double distance = 0;
  for (std::size_t label = 0; label < shares.size(); ++label)
    distance += std::abs(shares[label] -
                         static_cast<double>(label_counts[label]) / static_cast<double>(texts.size())) /
                2;
  return distance <
         std::min(0.8, 0.1 + 0.6 * std::sqrt(static_cast<double>(shares.size()) / static_cast<double>(tail)));
}

Census take_census(Job job) {
  DataSpec& data = job.data;
  data.valid = data.test = {};
  data.holdout = 0;
  data.min_count = 1;
  data.max_vocabulary.reset();
  const TemporaryFolder folder;
  const Corpus corpus = kind_of(job)->scan(job, folder.path());
  const Examples examples(examples_stem(folder.path(), Split::kTrain));
  const bool labelled = job.model.kind == ModelKind::kClassifier;

  Census census{.examples = examples.size(),
                .targets = side_of(corpus.counts, labelled ? 0 : kEndOfLine + 1)};
  std::vector<Index> counts(corpus.lexicon.inputs.size());
  std::vector<Index> lengths;
  lengths.reserve(examples.size());
  for (Index at = 0; at < examples.size(); ++at) {
    const Example example = examples[at];
    for (const TokenId id : example.input) ++counts[id];
    lengths.push_back(std::max(std::ssize(example.input), std::ssize(example.target)));
  }
  census.inputs = side_of(counts, kEndOfLine + 1);
  for (Index id = kEndOfLine + 1; id < std::ssize(counts); ++id)
    census.input_bytes += counts[id] * std::ssize(corpus.lexicon.inputs.token(id));
  const auto usual = lengths.begin() + examples.size() * 49 / 50;
  std::ranges::nth_element(lengths, usual);
  census.usual_length = *usual;
  census.tail_is_typical = !labelled || tail_is_typical(examples, corpus.counts);
  return census;
}

// Why words would be a poor unit for these texts, if they would.
std::string_view case_against_words(const Census& words) {
  if (words.input_bytes > 20 * words.inputs.tokens) return "the texts have few spaces";
  const bool rare = 2 * (words.inputs.distinct - words.inputs.repeated) > words.inputs.tokens;
  return rare && words.inputs.tokens < 3 * words.examples ? "the texts are short, and most words occur once"
                                                          : "";
}

Census choose_tokens(const Chooser& choose, Job job) {
  if (job.model.kind == ModelKind::kClassifier) {
    choose("data.lowercase", true);
    job.data.lowercase |= choose.is_open("data.lowercase");
  }
  Census census = take_census(job);
  const std::string_view objection = choose.is_open("data.tokens") ? case_against_words(census) : "";
  if (!objection.empty()) {
    job.data.tokens = TokenKind::kChar;
    census = take_census(job);
  }
  choose("data.tokens", job.data.tokens == TokenKind::kChar ? "char" : "word", objection);
  const auto mostly_repeated = [](const Side& side) {
    return 4 * (side.distinct - side.repeated) < side.tokens;
  };
  if (mostly_repeated(census.inputs) && mostly_repeated(census.targets))
    choose("data.min_count", 2, "a token that occurs once becomes <unk>");
  return census;
}

// With a small holdout the scores are too noisy to choose the best epoch by, so they are only shown.
void choose_validation(const Chooser& choose, const Job& given, const Census& census, Index most_held) {
  constexpr Index kFewestExamples = 200;
  constexpr Index kFewestToChooseBy = 500;
  double share = given.data.holdout;
  if (given.data.valid.empty() && choose.is_open("data.holdout") && census.examples >= kFewestExamples) {
    const double thousandths =
        std::ceil(1000 * static_cast<double>(most_held) / static_cast<double>(census.examples));
    share = census.tail_is_typical ? std::min(50.0, thousandths) / 1000 : 0;
    choose("data.holdout", share,
           share > 0 ? "the end of the data, for validation"
                     : "the last rows are not typical; shuffle them to hold some out");
  }
  if (!given.data.valid.empty() || share * static_cast<double>(census.examples) >= kFewestToChooseBy)
    choose("train.keep", "best", "the weights of the epoch with the best valid score");
}

Index epochs_for(Index steps, Index batch, const Census& census, Index fewest, Index most) {
  return std::clamp(divide_up(steps * batch, census.examples), fewest, most);
}

std::string choose_for_classifier(const Chooser& choose, const Job& given) {
  const Census texts = choose_tokens(choose, given);
  choose_validation(choose, given, texts, 10'000);
  const bool many = texts.examples >= 50'000;
  choose("model.embedding", 128);
  choose("model.hidden", many || texts.targets.distinct > 20 ? 128 : 64);
  choose("model.dropout", many ? 0.25 : 0.5, "raise it if the valid loss rises");
  const Index batch = std::clamp<Index>(texts.examples / 40, 4, many ? 64 : 32);
  choose.batch(given, batch);
  choose("train.length", std::clamp<Index>(round_up(texts.usual_length, 32), 64, 1024));
  choose.schedule(
      given,
      epochs_for(1000 + 20 * texts.targets.distinct, batch, texts, texts.examples < 500'000 ? 5 : 3, 30),
      0.003);
  choose("train.clip", 5.0);
  return fmt::format("A classifier for {} with {}.", counted(texts.examples, "text"),
                     counted(texts.targets.distinct, "label"));
}

std::string choose_for_recommender(const Chooser& choose, const Job& given) {
  const Census sessions = take_census(given);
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

std::string choose_for_translator(const Chooser& choose, const Job& given) {
  const Census pairs = choose_tokens(choose, given);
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
  choose.schedule(given, epochs_for(4000, batch, pairs, pairs.examples < 200'000 ? 6 : 4, 30),
                  width == 512 ? 0.001 : 0.002);
  choose("train.clip", 1.0);
  return fmt::format("A translator for {}.", counted(pairs.examples, "pair"));
}

}  // namespace

std::string choose_for_examples(const Chooser& choose, const Job& given) {
  if (given.model.kind == ModelKind::kClassifier) return choose_for_classifier(choose, given);
  return (given.model.kind == ModelKind::kRecommender ? choose_for_recommender : choose_for_translator)(
      choose, given);
}

}  // namespace congru
