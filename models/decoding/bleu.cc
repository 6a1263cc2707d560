#include "models/decoding/bleu.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

#include "data/batches/examples.h"
#include "models/decoding/bleu_tokens.h"

namespace congru {
namespace {

constexpr Index kOrders = 4;
// The first total is also the translations' length.
enum Tally : Index { kMatches = 0, kTotals = kOrders, kReferenceLength = 2 * kOrders, kTallies };
static_assert(kTallies == kBleuTallies);

using Gram = std::array<TokenId, kOrders>;

std::vector<Gram> sorted_grams(Tokens tokens, Index order) {
  std::vector<Gram> grams(std::max<Index>(0, std::ssize(tokens) - order + 1));
  for (Index first = 0; first < std::ssize(grams); ++first)
    std::ranges::copy(tokens.subspan(first, order), grams[first].begin());
  std::ranges::sort(grams);
  return grams;
}

}  // namespace

void tally_bleu(std::string_view translation, std::string_view reference, BleuTokens tokenizer,
                Score& score) {
  Vocabulary words = Vocabulary::bare();
  const auto numbered = [&](std::string_view text) {
    std::vector<TokenId> ids;
    for (const std::string& word : bleu_tokens(text, tokenizer)) ids.push_back(words.find_or_add(word));
    return ids;
  };
  const std::vector<TokenId> made = numbered(translation);
  const std::vector<TokenId> wanted = numbered(reference);
  score.tallies.resize(std::max<std::size_t>(score.tallies.size(), kTallies));
  score.tallies[kReferenceLength] += static_cast<double>(wanted.size());
  for (Index order = 1; order <= kOrders; ++order) {
    const std::vector<Gram> grams = sorted_grams(made, order);
    std::vector<Gram> shared;
    std::ranges::set_intersection(grams, sorted_grams(wanted, order), std::back_inserter(shared));
    score.tallies[kMatches + order - 1] += static_cast<double>(shared.size());
    score.tallies[kTotals + order - 1] += static_cast<double>(grams.size());
  }
}

double bleu_of(const Score& score) {
  if (score.tally(kMatches) == 0 || score.tally(kTotals + kOrders - 1) == 0) return 0;
  double logs = 0;
  double substitute = 1;
  for (Index order = 0; order < kOrders; ++order) {
    const double matches = score.tally(kMatches + order);
    logs += std::log((matches > 0 ? matches : substitute /= 2) / score.tally(kTotals + order));
  }
  const double brevity = std::min(0.0, 1 - score.tally(kReferenceLength) / score.tally(kTotals));
  return 100 * std::exp(brevity + logs / kOrders);
}

}  // namespace congru
