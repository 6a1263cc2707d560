// An embedding, a GRU, and a softmax over the next token.

#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "ops/upload_ahead.h"
#include "worker/data/prefetcher.h"
#include "worker/data/text_corpus.h"
#include "worker/data/windows.h"
#include "worker/layers/padding.h"
#include "worker/models/continuation.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

struct Batch {
  Window window;
  TokenRows rows;
  std::vector<Index> lane_ids;
  RowIndex lanes;
};

// Makes the batch of any slice. It touches no device, so it can run ahead on another thread.
class Batches {
 public:
  Batches(const Job& job, const Path& token_folder, Portion portion)
      : train_(job.train), portion_(portion), token_folder_(token_folder), sampler_(job, token_folder) {}

  void prepare(const Slice& slice, Batch& batch) {
    if (!streams_.contains(slice.split)) streams_.emplace(slice.split, ids_file(token_folder_, slice.split));
    const auto stream = streams_.at(slice.split).values();
    Window& window = batch.window;
    if (slice.split != Split::kTrain) {
      cut_evaluation_window(stream, slice.index, window, portion_);
      return batch.rows.assign(window.inputs);
    }
    cut_training_window(stream, train_, slice, window, portion_);
    batch.lane_ids.resize(window.lanes.count);
    std::iota(batch.lane_ids.begin(), batch.lane_ids.end(), window.lanes.first);
    batch.lanes.build(batch.lane_ids);
    sampler_.assign(window.inputs, window.targets, slice.step, batch.rows);
  }

 private:
  TrainSpec train_;
  Portion portion_;
  Path token_folder_;
  Sampler sampler_;
  std::map<Split, MappedArray<TokenId>> streams_;
};

class LanguageModel final : public Model {
 public:
  LanguageModel(const Parts& parts, const Path& token_folder, Portion portion)
      : job_(parts.job),
        ends_(parts.device, job_, parts.model_info),
        gru_(parts.device, parts.model_info, "gru", forward_gru(job_.model), job_.model.dropout > 0),
        carried_state_(parts.device, parts.model_info, "gru.state"),
        outputs_(parts.device),
        features_(parts.device),
        state_(parts.device),
        next_state_(parts.device),
        batches_(job_, token_folder, portion),
        prefetcher_([this](const Slice& slice, Batch& batch) { batches_.prepare(slice, batch); }) {}

  void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) override {
    batch_ = &prefetcher_.take(slice, likely_next);
    top_outputs_.reset();
    ends_.request(batch_->rows, pulls_.lookups);
    if (slice.split == Split::kTrain) {
      carried_state_.request(batch_->lanes, pulls_.lookups);
      ends_.upload_ahead(batch_->rows, batch_->window.targets);
      upload_ahead(outputs_.device(), batch_->lanes);
    } else {
      evaluation_ = evaluate(parameters);
    }
    pulls_.open(parameters, slice);
  }

  bool can_advance(const Parameters& parameters) const override {
    const bool opening = pulls_.slice.split == Split::kTrain && !top_outputs_;
    return opening ? ends_.can_go_forward(parameters) : Model::can_advance(parameters);
  }

  std::optional<Score> advance(Parameters& parameters) override {
    if (pulls_.slice.split == Split::kTrain) {
      if (!top_outputs_) top_outputs_ = forward(parameters);
      if (!can_advance(parameters)) return std::nullopt;
      backward(parameters);
    } else if (evaluation_.resume()) {
      return std::nullopt;
    }
    return Score{ends_.output().total_loss(), std::ssize(batch_->window.targets)};
  }

 private:
  ConstMatrix forward(Parameters& parameters) {
    const Window& window = batch_->window;
    const TokenRows& rows = batch_->rows;
    const Matrix carried = carried_state_.look_up(parameters, batch_->lanes);
    return gru_.forward(parameters,
                        {.lanes = window.lanes.count,
                         .values = ends_.embed(parameters, rows),
                         .initial_state = window.continues ? carried : Matrix{},
                         .final_state = carried_state_.gradient(),
                         .masks = {job_.model.dropout, job_.train.seed, pulls_.slice.step, window.lanes},
                         .training = true,
                         .ids = std::ssize(rows.embedded.ids()) == rows.inputs ? &rows.embedded : nullptr});
  }

  void backward(Parameters& parameters) {
    carried_state_.push(parameters, batch_->lanes);
    ends_.train_output(parameters, *top_outputs_, batch_->window.targets, gru_.output_gradient());
    gru_.backward(parameters, ends_.input_gradient());
    ends_.push(parameters);
  }

  Stages evaluate(Parameters& parameters) {
    const ConstMatrix features = unpad(read_window(parameters), batch_->window.scored, features_);
    for (Stages sweep = ends_.output().score(pulls_, features, batch_->window.targets); sweep.resume();)
      co_await kNextStage;
  }

  ConstMatrix read_window(Parameters& parameters) {
    constexpr Index kStepsAtOnce = 64;
    const Index lanes = batch_->window.lanes.count;
    const Matrix embedded = ends_.embed(parameters, batch_->rows);
    const Matrix outputs = outputs_.resize(embedded.rows, job_.model.hidden);
    for (Index first = 0; first < embedded.rows; first += kStepsAtOnce * lanes) {
      const Range rows = chunk(embedded.rows, first, kStepsAtOnce * lanes);
      const ConstMatrix output =
          gru_.forward(parameters, {.lanes = lanes,
                                    .values = embedded.row_range(rows),
                                    .initial_state = first == 0 ? Matrix{} : state_.view(),
                                    .final_state = next_state_.resize(lanes, carried_state_.cols())});
      outputs_.device().copy(output, outputs.row_range(rows), Write::kAssign);
      std::swap(state_, next_state_);
    }
    return outputs;
  }

  Job job_;
  TokenEnds ends_;
  Recurrent gru_;
  Table carried_state_;
  Pulls pulls_;
  const Batch* batch_ = nullptr;
  std::optional<ConstMatrix> top_outputs_;  // Once a training slice has gone forward.

  Stages evaluation_;
  Dense outputs_;
  Dense features_;
  Dense state_;
  Dense next_state_;

  Batches batches_;
  Prefetcher<Batch> prefetcher_;
};

class Language final : public Kind {
 public:
  Corpus scan(const Job& job, const Path& token_folder) const override {
    return scan_text(job, token_folder);
  }
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    return encode_text(job, lexicon, token_folder);
  }

  ModelInfo shapes(const Job& job, Sizes sizes) const override {
    constexpr float kTableBound = 0.1F;
    const ModelSpec& spec = job.model;
    ModelInfo model_info = blank_model_info(spec);
    TokenEnds::declare_embedding(model_info, spec, sizes.inputs, kTableBound);
    Recurrent::declare(model_info, "gru", forward_gru(spec), spec.dropout > 0);
    model_info.workload.grus.full_lanes = true;
    TokenEnds::declare_output(model_info, spec, {sizes.classes, spec.hidden}, kTableBound);
    model_info.parameters.push_back(
        {"gru.state", {job.train.batch, spec.layers * spec.hidden}, Storage::kCarried});
    return model_info;
  }

  std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder, Portion portion) const override {
    return std::make_unique<LanguageModel>(parts, token_folder, portion);
  }
  std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                           Parameters& parameters) const override {
    return std::make_unique<Continuation>(parts, lexicon, parameters);
  }
  std::vector<std::string_view> options() const override { return {"temperature", "top", "length"}; }

  std::vector<Figure> figures(const Score& score) const override {
    return {{"perplexity", std::exp(score.mean()), score.mean() < std::log(10.0) ? 3 : 2}};
  }
  double quality(const Score& score) const override { return -score.mean(); }

 private:
  void fit(const Job& job, const Corpus& corpus, ModelInfo& model_info) const override {
    const Index tokens = corpus[Split::kTrain].size;
    TokenEnds::start_from_frequencies(model_info, corpus.counts);
    model_info.steps_per_epoch = steps_per_epoch(tokens, job.train);
    Workload& work = model_info.workload;
    const Index evaluated =
        std::max(corpus[Split::kValid].evaluation_tokens, corpus[Split::kTest].evaluation_tokens);
    // The GRU goes through a sixteenth of those at a time.
    work.evaluation_floats = evaluated * (job.model.embedding + 2 * job.model.hidden + 64 +
                                          work.activation_floats.each_token / 16) +
                             (evaluated > 0 ? kCpuLogitBudget : 0);
    // The kernel takes back mapped ids when it needs the memory, so only some of a long text counts.
    work.host_bytes += 4 * std::min<Index>(tokens, 1 << 24);
    if (model_info.steps_per_epoch > 0) return;
    throw UsageError(
        "{} is too short: it has {} tokens to train on, and train.batch = {} needs {}; add text, or lower "
        "train.batch to {} or less",
        job.data.train.front(), tokens, job.train.batch, 2 * job.train.batch, std::max<Index>(1, tokens / 2));
  }
};

}  // namespace

std::unique_ptr<Kind> language_kind(const Job& /*job*/) { return std::make_unique<Language>(); }

}  // namespace congru
