#include "worker/models/continuation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/random.h"
#include "worker/data/detokenizer.h"

namespace congru {

Continuation::Continuation(const Parts& parts, const Lexicon& lexicon, Parameters& parameters)
    : rules_(lexicon.input_rules(parts.job)),
      lexicon_(lexicon),
      pulls_{&parameters},
      ends_(parts.device, parts.job, parts.model_info),
      gru_(parts.device, parts.model_info, "gru", forward_gru(parts.job.model), false),
      state_(parts.device, 1, parts.job.model.layers * parts.job.model.hidden),
      next_state_(parts.device, 1, state_.cols()),
      device_logits_(parts.device, 1, lexicon.inputs.size()) {}

std::vector<Answer> Continuation::answer(std::span<const std::string> lines, const LineOptions& options) {
  std::vector<Answer> answers;
  for (const std::string& line : lines)
    answers.push_back(after(line, options.first_line + std::ssize(answers), options));
  return answers;
}

Answer Continuation::after(std::string_view line, Index number, const LineOptions& options) {
  std::vector<Index> prompt{kEndOfLine};
  Splitter(rules_, options.source).split(line, number, [&](std::string_view token) {
    prompt.push_back(lexicon_.inputs.find(token));
  });
  read(prompt, true);

  const auto is_unknown = [&](Index id) { return lexicon_.is_unknown_input(id); };
  Answer answer{.tokens = std::ssize(prompt) - 1,
                .unknown_tokens = std::ranges::count_if(prompt, is_unknown),
                .cut = true};
  const Index limit = options.length.value_or(rules_.tokens == TokenKind::kChar ? 500 : 100);
  std::vector<TokenId> ids;
  double total = 0;
  while (answer.cut && std::ssize(ids) < limit) {
    const Index id = draw(
        options, random_fraction(low_word(options.seed), RandomUse::kPrediction, number, std::ssize(ids)));
    total += log_probability(id);
    answer.cut = id != kEndOfLine;
    if (!answer.cut) break;
    ids.push_back(id);
    read({&id, 1}, false);
  }
  answer.text = detokenize(ids, lexicon_.inputs, rules_.tokens);
  answer.log_probability = total / static_cast<double>(ids.size() + (answer.cut ? 0 : 1));
  return answer;
}

double Continuation::log_probability(Index id) const {
  const float highest = std::ranges::max(logits_);
  double sum = 0;
  for (const float logit : logits_) sum += std::exp(logit - highest);
  return logits_[id] - highest - std::log(sum);
}

void Continuation::read(Ids ids, bool from_start) {
  constexpr Index kStepsAtOnce = 1024;
  Parameters& parameters = *pulls_.parameters;
  ConstMatrix features;
  for (Index first = 0; first < std::ssize(ids); first += kStepsAtOnce) {
    rows_.assign(ids.subspan(first, chunk(std::ssize(ids), first, kStepsAtOnce).count));
    features = gru_.forward(parameters, {.lanes = 1,
                                         .values = ends_.embed(parameters, rows_),
                                         .initial_state = from_start && first == 0 ? Matrix{} : state_.view(),
                                         .final_state = next_state_.view()});
    std::swap(state_, next_state_);
  }
  ends_.output().logits(pulls_, features.row_range({features.rows - 1, 1}), device_logits_.view()).finish();
  logits_ = device_logits_.to_host();
  // Subwords can spell any text, so <unk> would only be a mistake.
  if (rules_.subwords) logits_[kUnknown] = -INFINITY;
}

Index Continuation::draw(const LineOptions& options, double fraction) {
  const double temperature = options.temperature.value_or(1);
  const auto likeliest = std::ranges::max_element(logits_);
  if (temperature == 0) return likeliest - logits_.begin();
  choices_.resize(logits_.size());
  std::iota(choices_.begin(), choices_.end(), 0);
  if (options.top && *options.top < std::ssize(choices_)) {
    std::partial_sort(
        choices_.begin(), choices_.begin() + *options.top, choices_.end(),
        [&](Index a, Index b) { return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b; });
    choices_.resize(*options.top);
  }
  running_weights_.clear();
  double total = 0;
  for (const Index id : choices_) {
    total += std::exp((logits_[id] - *likeliest) / temperature);
    running_weights_.push_back(total);
  }
  const auto chosen =
      std::upper_bound(running_weights_.begin(), running_weights_.end() - 1, fraction * total);
  return choices_[chosen - running_weights_.begin()];
}

}  // namespace congru
