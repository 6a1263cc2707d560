#include "models/init/census.h"

#include <algorithm>
#include <unordered_set>

#include "base/temporary_folder.h"
#include "data/earlier_examples.h"
#include "data/example_corpus.h"
#include "data/holdout.h"
#include "data/text/unicode.h"

namespace congru {
namespace {

ExampleCensus::Side side_of(const Vocabulary& vocabulary, std::span<const Index> counts, Index first) {
  ExampleCensus::Side side;
  std::unordered_set<char32_t> characters;
  for (Index id = first; id < std::ssize(counts); ++id) {
    const std::string_view token = vocabulary.token(id);
    if (counts[id] == 0) continue;
    side.tokens += counts[id];
    side.bytes += counts[id] * std::ssize(token);
    ++side.distinct;
    side.repeated += counts[id] > 1 ? 1 : 0;
    side.with_dotless_i += token.find("\u0131") != std::string_view::npos ? counts[id] : 0;
    for (std::size_t at = 0; at < token.size();) characters.insert(next_character(token, at));
  }
  side.characters = std::ssize(characters);
  return side;
}

}  // namespace

ExampleCensus take_example_census(Job job) {
  DataSpec& data = job.data;
  data.valid = data.test = {};
  data.holdout = 0;
  data.replay = 0;
  data.history = History::kLast;
  data.min_count = 1;
  job.model.vectors.clear();
  if (!job.input_is_subwords() && !job.target_is_subwords()) data.max_vocabulary.reset();
  const TemporaryFolder folder;
  const Corpus corpus = scan_examples(job, folder.path());
  const Examples examples(examples_stem(folder.path(), Split::kTrain));
  const bool labelled = data.form.is(ExampleForm::kLabelledText);

  std::vector<Index> counts(corpus.lexicon.inputs.size());
  std::vector<Index> lengths;
  lengths.reserve(examples.size());
  examples.each([&](Index /*number*/, Example example) {
    for (const TokenId id : example.input) ++counts[id];
    lengths.push_back(std::max(std::ssize(example.input), std::ssize(example.target)));
  });
  const auto usual = lengths.begin() + examples.size() * 49 / 50;
  std::ranges::nth_element(lengths, usual);
  // What an earlier run has trained on cannot be held out, so the share is one of the rest.
  constexpr Index kFewestNew = 200;
  const std::vector<bool> earlier = trained_on_earlier(job, examples, corpus.lexicon.inputs);
  const Index new_ones = examples.size() - std::ranges::count(earlier, true);
  const std::vector<bool> held = choose_held_out(data, examples, examples.size() / 20, earlier);
  return {.examples = examples.size(),
          .usual_length = *usual,
          .spare = std::ranges::count(held, true) * examples.size() /
                   std::max(new_ones, std::min(kFewestNew, examples.size())),
          .inputs = side_of(corpus.lexicon.inputs, counts, kEndOfLine + 1),
          .targets = side_of(corpus.lexicon.classes(), corpus.counts, labelled ? 0 : kEndOfLine + 1),
          .label_counts = labelled ? corpus.counts : std::vector<Index>{},
          .lengths = std::move(lengths)};
}

}  // namespace congru
