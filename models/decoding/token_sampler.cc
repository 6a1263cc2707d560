#include "models/decoding/token_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace congru {

Index TokenSampler::draw(std::span<const float> logits, const LineOptions& options, double fraction) {
  const double temperature = options.temperature.value_or(1);
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return likeliest - logits.begin();
  choices_.resize(logits.size());
  std::iota(choices_.begin(), choices_.end(), 0);
  if (options.top && *options.top < std::ssize(choices_)) {
    std::partial_sort(
        choices_.begin(), choices_.begin() + *options.top, choices_.end(),
        [&](Index a, Index b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
    choices_.resize(*options.top);
  }
  running_weights_.clear();
  double total = 0;
  for (const Index id : choices_) {
    total += std::exp((logits[id] - *likeliest) / temperature);
    running_weights_.push_back(total);
  }
  const auto chosen =
      std::upper_bound(running_weights_.begin(), running_weights_.end() - 1, fraction * total);
  return choices_[chosen - running_weights_.begin()];
}

double log_probability(std::span<const float> logits, Index id) {
  const float highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  return logits[id] - highest - std::log(sum);
}

}  // namespace congru
