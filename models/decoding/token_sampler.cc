#include "models/decoding/token_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace congru {

void TokenSampler::take_softmax() {
  const Index count = std::ssize(weights_);
  host_->masked_softmax({weights_.data(), 1, count}, {&count, 1});
}

// Rounding may leave the weights' sum short of the fraction.
Index TokenSampler::place_at(double fraction) const {
  double total = 0;
  for (Index place = 0; place < std::ssize(weights_); ++place) {
    total += weights_[place];
    if (total > fraction) return place;
  }
  return std::ranges::max_element(weights_) - weights_.begin();
}

TokenSampler::Drawn TokenSampler::draw(std::span<const float> logits, const LineOptions& options,
                                       double fraction) {
  const Index likeliest = std::ranges::max_element(logits) - logits.begin();
  const double highest = logits[likeliest];
  weights_.assign(logits.begin(), logits.end());
  take_softmax();
  // From the likeliest token, since the drawn one's probability may be too small for a float.
  const double log_sum = highest - std::log(double{weights_[likeliest]});
  const auto drawn = [&](Index id) { return Drawn{id, logits[id] - log_sum}; };

  const double temperature = options.temperature.value_or(1);
  if (temperature == 0) return drawn(likeliest);
  const auto tempered = [&](float logit) { return static_cast<float>((logit - highest) / temperature); };
  if (options.top && *options.top < std::ssize(logits)) {
    choices_.resize(logits.size());
    std::iota(choices_.begin(), choices_.end(), 0);
    std::partial_sort(
        choices_.begin(), choices_.begin() + *options.top, choices_.end(),
        [&](Index a, Index b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
    weights_.resize(*options.top);
    for (Index place = 0; place < *options.top; ++place) weights_[place] = tempered(logits[choices_[place]]);
    take_softmax();
    return drawn(choices_[place_at(fraction)]);
  }
  if (temperature != 1) {
    std::ranges::transform(logits, weights_.begin(), tempered);
    take_softmax();
  }
  return drawn(place_at(fraction));
}

}  // namespace congru
