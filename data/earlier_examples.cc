#include "data/earlier_examples.h"

#include <algorithm>

#include "data/holdout.h"
#include "data/text/lexicon.h"

namespace congru {

std::vector<bool> trained_on_earlier(const Job& job, const Examples& examples, const Vocabulary& tokens) {
  const RunFiles earlier(job.model.from);
  const Path stem = examples_stem(earlier.tokens(), Split::kTrain);
  if (job.model.from.empty() || job.data.accepted.has(Doubt::kOverlap) || !Examples::exist(stem)) return {};
  std::vector<HoldoutKey> keys = keys_of_inputs(job.data, Examples(stem));
  std::ranges::sort(keys);
  const std::vector<TokenId> earlier_ids =
      Lexicon::load_vocabularies(earlier.vocabulary(), job.data.form).inputs.find_all(tokens);
  std::vector<bool> trained;
  std::vector<TokenId> input;
  examples.each([&](Index number, Example example) {
    input.clear();
    for (const TokenId id : example.input) input.push_back(earlier_ids[id]);
    trained.push_back(
        std::ranges::binary_search(keys, holdout_key(job.data, number, std::as_bytes(std::span(input)))));
  });
  return trained;
}

}  // namespace congru
