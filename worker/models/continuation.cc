#include "worker/models/continuation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/random.h"
#include "worker/data/tokenizer.h"

namespace congru {

Continuation::Continuation(const Parts& parts, const Vocabulary& vocabulary, Parameters& parameters)
    : data_(parts.job.data),
      vocabulary_(vocabulary),
      pulls_{&parameters},
      ends_(parts.device, parts.job, parts.model_info),
      gru_(parts.device, parts.model_info, "gru", forward_gru(parts.job.model), false),
      state_(parts.device, 1, parts.job.model.layers * parts.job.model.hidden),
      next_state_(parts.device, 1, state_.cols()),
      device_logits_(parts.device, 1, vocabulary.size()) {}

std::vector<Answer> Continuation::answer(std::span<const std::string> lines, const LineOptions& options) {
  std::vector<Answer> answers;
  for (const std::string& line : lines)
    answers.push_back(after(line, options.first_line + std::ssize(answers), options));
  return answers;
}

Answer Continuation::after(std::string_view line, Index number, const LineOptions& options) {
  std::vector<Index> prompt{kEndOfLine};
  Splitter(data_, options.source).split(line, number, [&](std::string_view token) {
    prompt.push_back(vocabulary_.find(token));
  });
  read(prompt, true);

  Answer answer{.tokens = std::ssize(prompt) - 1, .unknown_tokens = std::ranges::count(prompt, kUnknown)};
  const bool words = data_.tokens == TokenKind::kWord;
  for (Index position = 0; position < options.length.value_or(words ? 100 : 500); ++position) {
    const Index id =
        draw(options, random_fraction(low_word(options.seed), RandomUse::kPrediction, number, position));
    if (id == kEndOfLine) break;
    if (words && position > 0) answer.text += ' ';
    answer.text += vocabulary_.token(id);
    read({&id, 1}, false);
  }
  return answer;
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
