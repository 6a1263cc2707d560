#include "worker/models/language.h"

#include <cmath>
#include <map>
#include <numeric>

#include "ops/error.h"
#include "worker/data/prefetcher.h"

namespace congru {
namespace {

GruShape gru_shape(const ModelSpec& spec) { return {spec.embedding, spec.hidden, spec.layers}; }

// Without this bias the GRU saturates while it learns how frequent the tokens are.
std::vector<float> log_frequencies(const Corpus& corpus) {
  const auto total = static_cast<double>(corpus.tokens_in(Split::kTrain) + corpus.vocabulary.size());
  std::vector<float> logs;
  logs.reserve(corpus.counts.size());
  for (const Index count : corpus.counts) {
    logs.push_back(static_cast<float>(std::log(static_cast<double>(count + 1) / total)));
  }
  return logs;
}

Workload workload_of(const ModelSpec& spec, Index vocabulary) {
  const bool sampled = spec.samples > 0;
  const bool input_by_rows = spec.sparse && (sampled || !spec.tied);
  const Index class_floats = sampled ? spec.hidden + 1 : 0;
  Workload work{.uses = {{Operation::kGru},
                         {Operation::kSoftmax},
                         {Operation::kLookup, input_by_rows},
                         {Operation::kNorm},
                         {Operation::kUpdate}},
                .classes = sampled ? spec.samples : vocabulary,
                .gru_floats = kGates * spec.hidden * (spec.embedding + (2 * spec.layers - 1) * spec.hidden)};
  if (sampled) work.uses.push_back({Operation::kSampledSoftmax});
  if (spec.dropout > 0) work.uses.push_back({Operation::kDropout});
  if (input_by_rows)
    work.uses.insert(work.uses.end(), {{Operation::kNorm, true}, {Operation::kUpdate, true}});
  // A looked-up row has a gradient and a merged one. A layer keeps both projections of its three gates, its
  // states, its output before and after dropout, and a gradient. Lists of ids count as 64 floats.
  work.activation_floats = {
      3 * (spec.embedding + class_floats) + 10 * spec.layers * spec.hidden + 64,
      3 * spec.samples * class_floats + spec.layers * kGates * spec.hidden * spec.hidden};
  if (input_by_rows) work.row_floats = {spec.embedding + class_floats, spec.samples * class_floats};
  return work;
}

struct Batch {
  Window window;
  std::vector<Index> ids;
  RowIndex embedded;  // The inputs and, if the embedding is tied to a sampled softmax, the candidates.
  RowIndex lanes;
  Candidates candidates;
};

// Makes the batch of any slice. It touches no device, so it can run ahead on another thread.
class Batches {
 public:
  Batches(Job job, Path token_folder, Portion portion)
      : job_(std::move(job)), portion_(portion), token_folder_(std::move(token_folder)) {}

  void prepare(const Slice& slice, Batch& batch) {
    const auto stream = streams_.try_emplace(slice.split, ids_file_of(slice.split)).first->second.values();
    if (slice.split != Split::kTrain) {
      cut_evaluation_window(stream, slice.index, batch.window, portion_);
      return batch.embedded.build(batch.window.inputs);
    }
    cut_training_window(stream, job_.train, slice, batch.window, portion_);
    batch.ids.resize(batch.window.lanes.count);
    std::iota(batch.ids.begin(), batch.ids.end(), batch.window.lanes.first);
    batch.lanes.build(batch.ids);

    batch.ids = batch.window.inputs;
    if (job_.model.samples > 0) {
      if (!negatives_)
        negatives_.emplace(MappedArray<Index>(counts_file(token_folder_)).values(), job_.train.seed);
      batch.candidates.draw(batch.window.targets, *negatives_, job_.model.samples, slice.step);
      const Ids drawn = batch.candidates.index().ids();
      if (job_.model.tied) batch.ids.insert(batch.ids.end(), drawn.begin(), drawn.end());
    }
    batch.embedded.build(batch.ids);
  }

 private:
  const Path& ids_file_of(Split split) const { return ids_files_.at(static_cast<std::size_t>(split)); }

  Job job_;
  Portion portion_;
  Path token_folder_;
  std::array<Path, 3> ids_files_{ids_file(token_folder_, Split::kTrain),
                                 ids_file(token_folder_, Split::kValid),
                                 ids_file(token_folder_, Split::kTest)};
  std::map<Split, MappedArray<TokenId>> streams_;
  std::optional<Negatives> negatives_;
};

class LanguageModel final : public Model {
 public:
  LanguageModel(Device& device, const Job& job, const Blueprint& blueprint, const Path& token_folder,
                Portion portion)
      : device_(device),
        job_(job),
        layers_(device, job.model, blueprint),
        outputs_(device),
        features_(device),
        state_(device),
        next_state_(device),
        batches_(job, token_folder, portion),
        prefetcher_([this](const Slice& slice, Batch& batch) { batches_.prepare(slice, batch); }) {}

  void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) override {
    slice_ = slice;
    batch_ = &prefetcher_.take(slice, likely_next);
    classes_ = {};
    lookups_.clear();
    layers_.embedding.request(batch_->embedded, lookups_);
    if (slice.split == Split::kTrain) {
      layers_.carried_state.request(batch_->lanes, lookups_);
      if (job_.model.samples > 0) {
        if (layers_.untied_vectors) layers_.untied_vectors->request(batch_->candidates.index(), lookups_);
        layers_.output.request(batch_->candidates, lookups_);
      }
    }
    parameters.pull(slice, lookups_);
  }

  std::optional<Score> advance(Parameters& parameters) override {
    if (slice_.split == Split::kTrain) {
      train(parameters);
    } else if (!evaluate_stage(parameters)) {
      return std::nullopt;
    }
    return Score{layers_.output.total_loss(), std::ssize(batch_->window.targets)};
  }

 private:
  void train(Parameters& parameters) {
    const Window& window = batch_->window;
    const Range inputs{0, std::ssize(window.inputs)};
    const Matrix embedded = layers_.embedding.look_up(parameters, batch_->embedded);
    const Matrix carried = layers_.carried_state.look_up(parameters, batch_->lanes);
    const ConstMatrix features = layers_.gru.forward(
        parameters, {.lanes = window.lanes.count,
                     .values = embedded.row_range(inputs),
                     .initial_state = window.continues ? carried : Matrix{},
                     .final_state = layers_.carried_state.gradient(),
                     .masks = {job_.model.dropout, job_.train.seed, slice_.step, window.lanes},
                     .training = true});
    layers_.carried_state.push(parameters, batch_->lanes);

    train_output(parameters, features, embedded);
    layers_.gru.backward(parameters, layers_.embedding.gradient().row_range(inputs));
    const bool holds_output_gradient = job_.model.tied && job_.model.samples == 0;
    layers_.embedding.push(parameters, batch_->embedded,
                           holds_output_gradient ? Write::kAdd : Write::kAssign);
  }

  void train_output(Parameters& parameters, ConstMatrix features, ConstMatrix embedded) {
    const Matrix feature_gradient = layers_.gru.output_gradient();
    const Candidates& candidates = batch_->candidates;
    std::optional<Table>& untied = layers_.untied_vectors;
    if (job_.model.samples == 0) {
      layers_.output.train(parameters, features, batch_->window.targets, feature_gradient);
      if (untied) parameters.push(untied->id());
    } else if (untied) {
      const ConstMatrix vectors = untied->look_up(parameters, candidates.index());
      layers_.output.train(parameters, features, candidates, vectors, feature_gradient, untied->gradient());
      untied->push(parameters, candidates.index());
    } else {
      const Range drawn{features.rows, embedded.rows - features.rows};
      layers_.output.train(parameters, features, candidates, embedded.row_range(drawn), feature_gradient,
                           layers_.embedding.gradient().row_range(drawn));
    }
  }

  // The first stage runs the GRU, and each later one scores some classes. Returns whether that was the last.
  bool evaluate_stage(Parameters& parameters) {
    if (classes_.count == 0) {
      read_features(parameters);
    } else {
      layers_.output.score(parameters, features_.view(), batch_->window.targets, classes_);
    }
    classes_ = Output::classes_from(classes_.end(), layers_.embedding.rows());
    if (classes_.count == 0) return true;
    lookups_.clear();
    layers_.output.request(classes_, lookups_);
    parameters.pull(slice_, lookups_);
    return false;
  }

  void read_features(Parameters& parameters) {
    constexpr Index kStepsAtOnce = 64;
    const Window& window = batch_->window;
    const Index lanes = window.lanes.count;
    const Matrix embedded = layers_.embedding.look_up(parameters, batch_->embedded);
    const Matrix outputs = outputs_.resize(embedded.rows, job_.model.hidden);
    for (Index first = 0; first < embedded.rows; first += kStepsAtOnce * lanes) {
      const Range rows = chunk(embedded.rows, first, kStepsAtOnce * lanes);
      const ConstMatrix output = layers_.gru.forward(
          parameters, {.lanes = lanes,
                       .values = embedded.row_range(rows),
                       .initial_state = first == 0 ? Matrix{} : state_.view(),
                       .final_state = next_state_.resize(lanes, layers_.carried_state.cols())});
      device_.copy(output, outputs.row_range(rows), Write::kAssign);
      std::swap(state_, next_state_);
    }
    device_.gather_rows(outputs, window.scored, features_.resize(std::ssize(window.scored), outputs.cols));
  }

  Device& device_;
  Job job_;
  LanguageLayers layers_;
  Slice slice_;
  const Batch* batch_ = nullptr;
  std::vector<Lookup> lookups_;

  Range classes_;  // Those that the next stage of an evaluation scores.
  Dense outputs_;
  Dense features_;
  Dense state_;
  Dense next_state_;

  Batches batches_;
  Prefetcher<Batch> prefetcher_;
};

}  // namespace

Blueprint language_blueprint(const Job& job, Index vocabulary) {
  constexpr float kTableBound = 0.1F;
  const ModelSpec& spec = job.model;
  const Storage looked_up = spec.sparse ? Storage::kRows : Storage::kDense;
  const Storage classes = spec.samples > 0 ? looked_up : Storage::kDense;
  Blueprint blueprint{.workload = workload_of(spec, vocabulary)};
  auto& parameters = blueprint.parameters;
  parameters.push_back(
      {"embedding.weight", {vocabulary, spec.embedding}, spec.tied ? classes : looked_up, kTableBound});
  Recurrent::declare(blueprint, "gru", gru_shape(spec));
  if (!spec.tied) parameters.push_back({"output.weight", {vocabulary, spec.hidden}, classes, kTableBound});
  parameters.push_back({"output.bias", {vocabulary}, classes});
  parameters.push_back({"gru.state", {job.train.batch, spec.layers * spec.hidden}, Storage::kCarried});
  return blueprint;
}

Blueprint language_blueprint(const Job& job, const Corpus& corpus) {
  const Index tokens = corpus.tokens_in(Split::kTrain);
  Blueprint blueprint = language_blueprint(job, corpus.vocabulary.size());
  blueprint.parameters[blueprint.find("output.bias")].values = log_frequencies(corpus);
  blueprint.steps_per_epoch = steps_per_epoch(tokens, job.train);
  blueprint.valid_slices = evaluation_slices(corpus.tokens_in(Split::kValid));
  blueprint.test_slices = evaluation_slices(corpus.tokens_in(Split::kTest));
  Workload& work = blueprint.workload;
  const Index evaluated =
      largest_evaluation_window(std::max(corpus.tokens_in(Split::kValid), corpus.tokens_in(Split::kTest)));
  // The GRU goes through a sixteenth of those at a time.
  work.evaluation_floats =
      evaluated * (job.model.embedding + 2 * job.model.hidden + 64 + work.activation_floats.each_token / 16) +
      (evaluated > 0 ? kCpuLogitBudget : 0);
  // The kernel takes back mapped ids when it needs the memory, so only some of a long text counts.
  work.host_bytes =
      4 * std::min<Index>(tokens, 1 << 24) + (job.model.samples > 0 ? 16 * corpus.vocabulary.size() : 0);
  work.scan_bytes = corpus.scan_bytes;
  if (blueprint.steps_per_epoch == 0) {
    throw UsageError(
        "{} is too short: it has {} tokens to train on, and train.batch = {} needs {}; add text, or lower "
        "train.batch to {} or less",
        job.data.train.front(), tokens, job.train.batch, 2 * job.train.batch, std::max<Index>(1, tokens / 2));
  }
  return blueprint;
}

LanguageLayers::LanguageLayers(Device& device, const ModelSpec& spec, const Blueprint& blueprint)
    : embedding(device, blueprint, "embedding.weight"),
      untied_vectors(spec.tied ? std::nullopt
                               : std::make_optional<Table>(device, blueprint, "output.weight")),
      gru(device, blueprint, "gru", gru_shape(spec), spec.dropout > 0),
      output(device, blueprint, untied_vectors ? *untied_vectors : embedding),
      carried_state(device, blueprint, "gru.state") {}

std::unique_ptr<Model> make_language_model(Device& device, const Job& job, const Blueprint& blueprint,
                                           const Path& token_folder, Portion portion) {
  return std::make_unique<LanguageModel>(device, job, blueprint, token_folder, portion);
}

}  // namespace congru
