// An item table, a GRU over the session so far, and a softmax over the next item.

#include "worker/layers/ragged_gru.h"
#include "worker/layers/usual_bound.h"
#include "worker/models/example_kind.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

enum Tally : Index { kHits, kReciprocalRanks, kTallies };

constexpr Index kCutoff = 20;
constexpr Index kFirstItem = kEndOfLine + 1;
constexpr Index kItemsShown = 10;

class RecommenderLayers final : public Architecture {
 public:
  explicit RecommenderLayers(const Parts& parts)
      : Architecture(parts),
        gru_(device, parts.model_info, "gru", forward_gru(parts.job.model), parts.job.model.dropout > 0) {}

  ConstMatrix forward(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) override {
    return unpad(states(parameters, batch, pass), batch.inputs.rows, features_);
  }

  void backward(Parameters& parameters, const ExampleBatch& batch, Matrix feature_gradient) override {
    pad(device, feature_gradient, batch.inputs.rows, gru_.output_gradient());
    gru_.backward(parameters, ends.input_gradient());
  }

  Stages score(Pulls& pulls, const ExampleBatch& batch, Tokens /*blanks*/, Score& score) override {
    const Ids targets = batch.targets.ids;
    // One more than the cutoff shows whether a tie reaches past it.
    const Ranks ranks{kCutoff + 1, kFirstItem};
    for (Stages sweep = ends.output().score(pulls, forward(*pulls.parameters, batch, {}), targets, ranks);
         sweep.resume();)
      co_await kNextStage;
    score = {ends.output().total_loss(), std::ssize(targets), std::vector<double>(kTallies)};
    for (Index row = 0; row < score.tokens; ++row) {
      const Index rank = rank_of_target(ends.output().token(row));
      if (targets[row] < kFirstItem || rank == 0 || rank > kCutoff) continue;
      ++score.tallies[kHits];
      score.tallies[kReciprocalRanks] += 1 / static_cast<double>(rank);
    }
  }

  std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options,
                             const Vocabulary& classes) override {
    const Ragged& sessions = batch.inputs;
    std::vector<Index> last_rows(sessions.lanes());
    for (Index lane = 0; lane < sessions.lanes(); ++lane)
      last_rows[lane] = (sessions.lengths[lane] - 1) * sessions.lanes() + lane;
    std::vector<Answer> answers =
        ranked_answers(pulls, unpad(states(*pulls.parameters, batch, {}), last_rows, features_),
                       {options.top.value_or(kItemsShown), kFirstItem}, classes);
    for (Answer& one : answers) {
      for (const auto& item : one.ranked) append_cell(one.text, item.first);
    }
    return answers;
  }

 private:
  // From 1. A tie counts against the target.
  static Index rank_of_target(const TokenScore& token) {
    const Index listed = token.ranks();
    Index rank = 0;
    while (rank < listed && token.ranked(rank).logit >= token.target_logit()) ++rank;
    return rank;
  }

  ConstMatrix states(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) {
    return gru_.forward(
        parameters, batch.inputs,
        {.values = ends.embed(parameters, batch.rows), .masks = pass.masks, .training = pass.training});
  }

  RaggedGru gru_;
  Dense features_{device};
};

class Recommender final : public ExampleKind {
 public:
  Recommender() : ExampleKind(ExampleForm::kSession) {}

  ModelInfo shapes(const Job& job, Sizes sizes) const override {
    const ModelSpec& spec = job.model;
    ModelInfo model_info = blank_model_info(spec);
    TokenEnds::declare_embedding(model_info, spec, sizes.inputs, usual_bound(spec.embedding));
    Recurrent::declare(model_info, "gru", forward_gru(spec), spec.dropout > 0);
    TokenEnds::declare_output(model_info, spec, {sizes.classes, spec.hidden}, usual_bound(spec.hidden));
    model_info.workload.need({Operation::kRanking});
    return model_info;
  }

  std::vector<std::string_view> options() const override { return {"top"}; }

  std::vector<Figure> figures(const Score& score) const override {
    const auto predictions = static_cast<double>(score.tokens);
    return {{"recall_at_20", score.tally(kHits) / predictions},
            {"mrr_at_20", score.tally(kReciprocalRanks) / predictions}};
  }

 private:
  std::unique_ptr<Architecture> architecture(const Parts& parts) const override {
    return std::make_unique<RecommenderLayers>(parts);
  }
};

}  // namespace

std::unique_ptr<Kind> recommender_kind() { return std::make_unique<Recommender>(); }

}  // namespace congru
