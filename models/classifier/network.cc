// An embedding, a GRU over the whole text, each feature's maximum over time, and a softmax over the labels.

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
        output_(list, job, width(), sizes.classes, usual_bound(width()), usual_bound(width())) {}

  Tensor features(Tape& tape, const ExampleBatch& batch) const override {
    const Ragged& texts = batch.inputs;
    const Tensor states = gru_(dropout(pad(embedding_(tape, batch.input_ids), texts)), texts);
    return dropout(pool(Pool::kMax, states, texts.lengths));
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
  Index width() const { return gru_.shape().output(); }

  Embedding embedding_;
  GruLayers gru_;
  ClassOutput output_;
};

}  // namespace

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes) {
  return std::make_unique<Classifier>(list, job, sizes);
}

}  // namespace congru::classifier
