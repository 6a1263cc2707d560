#include "models/translator/choices.h"

#include <algorithm>
#include <cmath>

#include "base/wording.h"
#include "models/init/example_choices.h"

namespace congru::translator {
namespace {

using Census = ExampleCensus;

// More text supports more subwords. A script such as Chinese needs most of them for its characters.
Index subwords_for(const Census::Side& words) {
  const auto by_size = static_cast<Index>(5 * std::sqrt(static_cast<double>(words.bytes)));
  return std::min<Index>(32'000,
                         round_up(std::max(by_size, kFewestSubwords + words.characters * 10 / 9 + 100), 100));
}

Census choose_tokens(const Chooser& choose) {
  // NFKC would change what the translator writes, such as Chinese punctuation.
  choose("data.normalize", "nfc");
  const bool has_vectors = !choose.job().model.vectors.empty();
  if (choose.job().data.min_count > 1) {
    choose("data.tokens", "word", "data.min_count means nothing to subwords");
  } else {
    choose("data.tokens", has_vectors ? R"({ source = "punctuation", target = "subword" })" : "subword",
           "any text goes in, and plain text comes out");
  }
  Job job = choose.job();
  const bool sized = job.input_is_subwords() && job.target_is_subwords() && job.model.from.empty() &&
                     choose.is_open("data.max_vocabulary");
  if (sized) {
    job.data.tokens = TokenKind::kPunctuation;
    const Census words = take_example_census(job);
    choose("data.max_vocabulary", std::max(subwords_for(words.inputs), subwords_for(words.targets)),
           "subwords for each side");
  }
  Census census = take_example_census(choose.job());
  choose_min_count(choose, choose.job(), census);
  return census;
}

}  // namespace

std::string choose_keys(const Chooser& choose) {
  const Census pairs = choose_tokens(choose);
  const Job given = choose.job();
  choose_validation(choose, given, pairs, 1'000);
  const Index width = pairs.targets.tokens < 100'000 ? 128 : pairs.targets.tokens < 5'000'000 ? 256 : 512;
  choose("model.bidirectional", given.model.hidden % 2 == 0);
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
  const Index batch = choose.batch(given, std::clamp<Index>(pairs.examples / 200, 8, 64));
  choose("train.length", std::clamp<Index>(round_up(pairs.usual_length, 32), 64, 1024));
  choose.schedule(given, epochs_for(3200, batch, pairs, pairs.examples < 200'000 ? 6 : 4, 30),
                  width == 512 ? 0.001 : 0.002);
  choose("train.clip", 1.0);
  return fmt::format("A translator for {}.", counted(pairs.examples, "pair"));
}

}  // namespace congru::translator
