// An embedding, a GRU over the whole text, each feature's maximum over time, and a softmax over the labels.
// With model.bag, the mean of a second table's vectors gives another opinion.

#include "models/classifier/network.h"
#include "models/classifier/scores.h"

namespace congru::classifier {
namespace {

class Classifier final : public ExampleNetwork {
 public:
  Classifier(ParameterList& list, const Job& job, Sizes sizes)
      : embedding_(list, "embedding", sizes.inputs, job.model, usual_bound(job.model.embedding)),
        gru_(list, "gru", {job.model.embedding, job.model.hidden, job.model.layers, job.model.bidirectional},
             job.model),
        bag_(make_bag(list, job.model, sizes)),
        bag_width_(job.model.own("model.bag")),
        output_(list, job, width(), sizes.classes, usual_bound(width()), usual_bound(width())) {}

  Tensor features(Tape& tape, const ExampleBatch& batch) const override {
    // The GRU is the surer of the two, and not the more often right.
    constexpr float kWeightOfPhrases = 0.4F;
    const Tensor of_phrases = phrases(tape, batch);
    return bag_ ? join_columns({scale(of_phrases, kWeightOfPhrases), words(tape, batch)}) : of_phrases;
  }

  // Each learns the labels alone. Together, the GRU would fit the texts before the bag had learnt anything.
  void train(Tape& tape, const ExampleBatch& batch) const override {
    if (!bag_) return ExampleNetwork::train(tape, batch);
    const Tensor of_phrases = phrases(tape, batch);
    const Tensor of_words = words(tape, batch);
    output_.loss(join_columns({of_phrases, scale(of_words, 0)}), batch.targets.ids, batch.candidates);
    output_.loss(join_columns({scale(of_phrases, 0), of_words}), batch.targets.ids, batch.candidates);
  }

  const ClassOutput& output() const override { return output_; }

  Stages evaluate(Evaluator& evaluator, const ExampleBatch& batch, Score& score) const override {
    co_await score_targets(evaluator, batch, {.count = 1});
    const Index labels = evaluator.classes(output_);
    score.tallies.resize(place_of(labels, kPredicted));
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane)
      tally(evaluator.token(lane), batch.examples[lane].target[0], labels, score);
  }

  std::vector<Answer> answer(Evaluator& evaluator, const ExampleBatch& batch,
                             const LineOptions& options) const override {
    std::vector<Answer> answers =
        ranked_answers(evaluator, features(evaluator.begin(), batch), {options.top.value_or(1)});
    for (Answer& one : answers) {
      for (const auto& [label, probability] : one.ranked) {
        append_cell(one.text, label);
        if (options.top) append_cell(one.text, fmt::format("{:.6f}", probability));
      }
    }
    return answers;
  }

 private:
  Index width() const { return gru_.shape().output() + bag_width_; }

  static std::optional<Embedding> make_bag(ParameterList& list, ModelSpec spec, Sizes sizes) {
    spec.embedding = spec.own("model.bag");
    if (spec.embedding == 0) return std::nullopt;
    // A word that is seldom met should have little to say.
    return Embedding(list, "bag", sizes.inputs, spec, usual_bound(spec.embedding) / 10);
  }

  Tensor phrases(Tape& tape, const ExampleBatch& batch) const {
    const Ragged& texts = batch.inputs;
    const Tensor states = gru_.over_tokens(dropout(pad(embedding_(tape, batch.input_ids), texts)), texts);
    return dropout(pool(Pool::kMax, states, texts.lengths));
  }

  Tensor words(Tape& tape, const ExampleBatch& batch) const {
    const Ragged& texts = batch.inputs;
    return dropout(
        pool(Pool::kMean, dropout(pad(bag_.value()(tape, batch.input_ids), texts)), texts.lengths));
  }

  Embedding embedding_;
  GruLayers gru_;
  std::optional<Embedding> bag_;
  Index bag_width_;
  ClassOutput output_;
};

}  // namespace

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes) {
  return std::make_unique<Classifier>(list, job, sizes);
}

}  // namespace congru::classifier
