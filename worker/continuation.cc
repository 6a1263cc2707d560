#include "worker/continuation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/random.h"

namespace congru {
namespace {

class Prompt final : public TokenSink {
 public:
  explicit Prompt(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  void token(std::string_view text) override { ids_.push_back(vocabulary_.find(text)); }
  void end_line() override {}
  Ids ids() const { return ids_; }

 private:
  const Vocabulary& vocabulary_;
  std::vector<Index> ids_{kEndOfLine};
};

}  // namespace

Continuation::Continuation(Device& device, const Job& job, const Blueprint& blueprint,
                           const Vocabulary& vocabulary, Parameters& parameters)
    : data_(job.data),
      vocabulary_(vocabulary),
      parameters_(parameters),
      layers_(device, job.model, blueprint),
      state_(device, 1, layers_.carried_state.cols()),
      next_state_(device, 1, layers_.carried_state.cols()),
      device_logits_(device, 1, vocabulary.size()) {}

std::string Continuation::after(std::string_view line, Index line_number, const Sampling& sampling) {
  Prompt prompt(vocabulary_);
  Tokenizer tokenizer(data_, fmt::format("input line {}", line_number), prompt);
  tokenizer.feed(line);
  tokenizer.finish();
  read(prompt.ids(), true);

  std::string text;
  for (Index position = 0; position < sampling.length; ++position) {
    const Index id = draw(
        sampling, random_fraction(low_word(sampling.seed), RandomUse::kPrediction, line_number, position));
    if (id == kEndOfLine) break;
    if (data_.tokens == TokenKind::kWord && position > 0) text += ' ';
    text += vocabulary_.token(id);
    read({&id, 1}, false);
  }
  return text;
}

void Continuation::read(Ids ids, bool from_start) {
  constexpr Index kStepsAtOnce = 1024;
  ConstMatrix features;
  for (Index first = 0; first < std::ssize(ids); first += kStepsAtOnce) {
    index_.build(ids.subspan(first, chunk(std::ssize(ids), first, kStepsAtOnce).count));
    features = layers_.gru.forward(parameters_,
                                   {.lanes = 1,
                                    .values = layers_.embedding.look_up(parameters_, index_),
                                    .initial_state = from_start && first == 0 ? Matrix{} : state_.view(),
                                    .final_state = next_state_.view()});
    std::swap(state_, next_state_);
  }
  for (Range classes = Output::classes_from(0, vocabulary_.size()); classes.count > 0;
       classes = Output::classes_from(classes.end(), vocabulary_.size())) {
    lookups_.clear();
    layers_.output.request(classes, lookups_);
    layers_.output.logits(parameters_, features.row_range({features.rows - 1, 1}), classes,
                          device_logits_.view().col_range(classes));
  }
  logits_ = device_logits_.to_host();
}

Index Continuation::draw(const Sampling& sampling, double fraction) {
  const auto likeliest = std::ranges::max_element(logits_);
  if (sampling.temperature == 0) return likeliest - logits_.begin();
  choices_.resize(logits_.size());
  std::iota(choices_.begin(), choices_.end(), 0);
  if (sampling.top && *sampling.top < std::ssize(choices_)) {
    std::partial_sort(
        choices_.begin(), choices_.begin() + *sampling.top, choices_.end(),
        [&](Index a, Index b) { return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b; });
    choices_.resize(*sampling.top);
  }
  running_weights_.clear();
  double total = 0;
  for (const Index id : choices_) {
    total += std::exp((logits_[id] - *likeliest) / sampling.temperature);
    running_weights_.push_back(total);
  }
  const auto chosen =
      std::upper_bound(running_weights_.begin(), running_weights_.end() - 1, fraction * total);
  return choices_[chosen - running_weights_.begin()];
}

}  // namespace congru
