#pragma once

#include "data/batches/prefetcher.h"
#include "models/kind.h"
#include "models/layers/evaluator.h"
#include "ops/padding.h"

namespace congru {

// A model's layers, and what it does with one batch. A Batch has `lanes`, its Range within the step's batch.
template <class Batch>
class Network {
 public:
  virtual ~Network() = default;

  // Records the forward pass and the loss. Its operations must not depend on the batch's contents.
  virtual void train(Tape& tape, const Batch& batch) const = 0;
  // Adds the batch to the score. It must run at least one pass.
  virtual Stages evaluate(Evaluator& evaluator, const Batch& batch, Score& score) const = 0;
};

// How a slice's sequences are padded on that device. It may be asked from any thread.
inline Padding padding_for(const Device& device, const Slice& slice) {
  return slice.split == Split::kTrain && !device.on_host() ? Padding::kToFewSizes : Padding::kToLongest;
}

// Computes slices with a network.
template <class Batch>
class NetworkModel final : public Model {
 public:
  // `prepare` makes the batch of any slice. It runs ahead on another thread, so it must touch no device.
  NetworkModel(const Parts& parts, std::unique_ptr<const Network<Batch>> network,
               typename Prefetcher<Batch>::Prepare prepare)
      : dropout_{static_cast<float>(parts.job.model.dropout),
                 static_cast<std::uint32_t>(parts.job.train.seed)},
        is_stale_(parts.job.train.staleness > 0),
        network_(std::move(network)),
        runner_(parts.device, parts.model_info),
        next_tape_(parts.model_info),
        prefetcher_(std::move(prepare)) {}

  void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) override {
    const Batch& batch = prefetcher_.take(slice, likely_next);
    training_ = slice.split == Split::kTrain;
    if (training_) {
      const bool has_new_weights = is_stale_ || slice.step != last_step_trained_;
      dropout_.step = slice.step;
      dropout_.lanes = batch.lanes;
      runner_.tape().begin_training(dropout_);
      network_->train(runner_.tape(), batch);
      return parameters.pull(slice, runner_.prepare(has_new_weights));
    }
    score_ = {};
    evaluator_.start(parameters, slice);
    evaluation_ = network_->evaluate(evaluator_, batch, score_);
    // Its first stage ends with the pull.
    evaluation_.resume();
  }

  void prefetch(Parameters& parameters) override {
    const auto next = prefetcher_.peek();
    if (!next) return;
    next_tape_.begin_training(dropout_);
    network_->train(next_tape_, *next->second);
    // Every step replaces the rows of a carried table.
    std::vector<Lookup> lookups;
    std::ranges::copy_if(next_lookups_.find(next_tape_), std::back_inserter(lookups), [&](const Lookup& one) {
      return next_tape_.model_info().parameters[one.table].exported();
    });
    parameters.prefetch(next->first, lookups);
  }

  bool can_advance(const Parameters& parameters) const override {
    return training_ ? runner_.can_advance(parameters) : Model::can_advance(parameters);
  }

  std::optional<Score> advance(Parameters& parameters) override {
    if (!training_) return evaluation_.resume() ? std::nullopt : std::optional(score_);
    if (!runner_.advance(parameters)) return std::nullopt;
    last_step_trained_ = dropout_.step;
    return runner_.score();
  }

 private:
  Dropout dropout_;
  bool is_stale_;
  std::optional<Index> last_step_trained_;
  std::unique_ptr<const Network<Batch>> network_;
  TapeRunner runner_;
  Tape next_tape_;
  TableLookups next_lookups_;
  Evaluator evaluator_{runner_};
  bool training_ = false;
  Score score_;
  Stages evaluation_;
  Prefetcher<Batch> prefetcher_;
};

// What a predictor runs its passes with, on parameters that are local.
class LocalEvaluator {
 public:
  LocalEvaluator(const Parts& parts, Parameters& parameters) : runner_(parts.device, parts.model_info) {
    evaluator_.start(parameters, {});
  }

  Evaluator& get() { return evaluator_; }

 private:
  TapeRunner runner_;
  Evaluator evaluator_{runner_};
};

}  // namespace congru
