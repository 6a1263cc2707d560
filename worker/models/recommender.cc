// An item table, a GRU over the session so far, and a softmax over the next item.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "worker/layers/ragged_gru.h"
#include "worker/layers/usual_bound.h"
#include "worker/models/example_kind.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

// An evaluation has these for each cutoff.
enum Tally : Index { kHits, kReciprocalRanks, kTallies };

constexpr Index kFirstItem = kEndOfLine + 1;
constexpr Index kItemsShown = 10;

// 20 comes first, since training goes by it.
std::vector<Index> cutoffs_of(const Job& job) {
  std::vector<Index> cutoffs{20};
  for (const Index cutoff : job.eval.at) {
    if (std::ranges::count(cutoffs, cutoff) == 0) cutoffs.push_back(cutoff);
  }
  return cutoffs;
}

// For each item of a session, where it first comes.
class SeenItems {
 public:
  explicit SeenItems(Tokens session) {
    for (Index time = 0; time < std::ssize(session); ++time) first_times_.emplace(session[time], time);
  }

  bool up_to(Index time, Index item) const {
    const auto found = first_times_.find(item);
    return found != first_times_.end() && found->second <= time;
  }

 private:
  std::unordered_map<Index, Index> first_times_;
};

class RecommenderLayers final : public Architecture {
 public:
  explicit RecommenderLayers(const Parts& parts)
      : Architecture(parts),
        cutoffs_(cutoffs_of(parts.job)),
        exclude_seen_(parts.job.eval.exclude_seen),
        items_(parts.model_info.parameters[parts.model_info.find("output.bias")].rows()),
        gru_(device, parts.model_info, "gru", forward_gru(parts.job.model), parts.job.model.dropout > 0) {}

  ConstMatrix forward(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) override {
    return unpad(states(parameters, batch, pass), batch.inputs.rows, features_);
  }

  void backward(Parameters& parameters, const ExampleBatch& batch, Matrix feature_gradient) override {
    pad(device, feature_gradient, batch.inputs.rows, gru_.output_gradient());
    gru_.backward(parameters, ends.input_gradient());
  }

  Stages score(Pulls& pulls, const ExampleBatch& batch, Score& score) override {
    const ConstMatrix features = forward(*pulls.parameters, batch, {});
    score = {0, features.rows, std::vector<double>(kTallies * cutoffs_.size())};
    std::vector<SeenItems> seen;
    std::vector<Prediction> open;
    for (const Example& session : batch.examples) {
      for (Index time = 0; time < std::ssize(session.input); ++time)
        open.push_back({std::ssize(open), std::ssize(seen), time});
      seen.emplace_back(exclude_seen_ ? session.input : Tokens{});
    }
    // One more than the cutoff shows whether a tie reaches past it. Ranking takes time by the square of the
    // list's length, so only the predictions whose lists were used up by seen items get longer ones.
    const Index cutoff = std::ranges::max(cutoffs_);
    for (Index listed = cutoff + 1; !open.empty(); listed *= 4) {
      constexpr Index kMostRanksHeld = 1 << 22;
      const std::vector<Prediction> all = std::exchange(open, {});
      const Index each = divide_up(kMostRanksHeld, listed);
      for (Index first = 0; first < std::ssize(all); first += each) {
        const auto part = std::span(all).subspan(first, chunk(std::ssize(all), first, each).count);
        const ConstMatrix own = choose_rows(features, batch.targets.ids, part);
        for (Stages sweep = ends.output().score(pulls, own, targets_, {std::min(listed, items_), kFirstItem});
             sweep.resume();)
          co_await kNextStage;
        if (listed == cutoff + 1) score.loss += ends.output().total_loss();
        tally(part, seen, score, open);
      }
    }
  }

  std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options) override {
    const Ragged& sessions = batch.inputs;
    std::vector<Index> last_rows(sessions.lanes());
    for (Index lane = 0; lane < sessions.lanes(); ++lane)
      last_rows[lane] = (sessions.lengths[lane] - 1) * sessions.lanes() + lane;
    const Index top = options.top.value_or(kItemsShown);
    std::vector<Answer> answers =
        ranked_answers(pulls, unpad(states(*pulls.parameters, batch, {}), last_rows, features_),
                       {top + (options.exclude_seen ? sessions.steps : 0), kFirstItem});
    for (Index lane = 0; lane < sessions.lanes(); ++lane) {
      const Tokens session = batch.examples[lane].input;
      Answer& one = answers[lane];
      if (std::ranges::max(session) < kFirstItem) one = most_popular(top);
      if (options.exclude_seen) {
        const std::unordered_set<TokenId> seen(session.begin(), session.end());
        std::erase_if(one.ranked,
                      [&](const auto& item) { return seen.contains(lexicon().inputs.find(item.first)); });
        one.ranked.resize(std::min(std::ssize(one.ranked), top));
      }
      for (const auto& item : one.ranked) append_cell(one.text, item.first);
    }
    return answers;
  }

 private:
  struct Prediction {
    Index row;
    Index session;
    Index time;
  };

  // Their features. It leaves their targets in `targets_`.
  ConstMatrix choose_rows(ConstMatrix features, Ids targets, std::span<const Prediction> predictions) {
    rows_.clear();
    targets_.clear();
    for (const Prediction& prediction : predictions)
      targets_.push_back(targets[rows_.emplace_back(prediction.row)]);
    return std::ssize(rows_) == features.rows ? features : unpad(features, rows_, chosen_features_);
  }

  // Those whose rank may lie beyond their list, and still within the cutoff, go to `open`.
  void tally(std::span<const Prediction> predictions, std::span<const SeenItems> seen, Score& score,
             std::vector<Prediction>& open) {
    for (Index row = 0; row < std::ssize(predictions); ++row) {
      const Prediction& prediction = predictions[row];
      const auto is_seen = [&](Index item) { return seen[prediction.session].up_to(prediction.time, item); };
      if (targets_[row] < kFirstItem || is_seen(targets_[row])) continue;
      const TokenScore token = ends.output().token(row);
      const Index listed = token.ranks();
      Index at = 0;
      Index rank = 0;  // From 1. A tie counts against the target.
      for (; at < listed && token.ranked(at).logit >= token.target_logit(); ++at)
        rank += is_seen(token.ranked(at).id) ? 0 : 1;
      if (at == listed && rank < at && listed < items_ - kFirstItem && rank <= std::ranges::max(cutoffs_)) {
        open.push_back(prediction);
        continue;
      }
      for (std::size_t cutoff = 0; cutoff < cutoffs_.size(); ++cutoff) {
        if (rank == 0 || rank > cutoffs_[cutoff]) continue;
        ++score.tallies[cutoff * kTallies + kHits];
        score.tallies[cutoff * kTallies + kReciprocalRanks] += 1 / static_cast<double>(rank);
      }
    }
  }

  // A run folder of format 1 has no shares, but its items are numbered by falling count.
  Answer most_popular(Index top) const {
    const auto& popular = lexicon().popular;
    Answer answer{.popular = true};
    for (Index rank = 0; rank < std::min(top, popular.empty() ? items_ - kFirstItem : std::ssize(popular));
         ++rank) {
      const auto [id, share] =
          popular.empty() ? std::pair<TokenId, double>(kFirstItem + rank, 0) : popular[rank];
      answer.ranked.emplace_back(lexicon().inputs.token(id), share);
    }
    return answer;
  }

  ConstMatrix states(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) {
    return gru_.forward(
        parameters, batch.inputs,
        {.values = ends.embed(parameters, batch.rows), .masks = pass.masks, .training = pass.training});
  }

  std::vector<Index> cutoffs_;
  bool exclude_seen_;
  Index items_;
  RaggedGru gru_;
  Dense features_{device};
  Dense chosen_features_{device};
  std::vector<Index> rows_;
  std::vector<Index> targets_;
};

class Recommender final : public ExampleKind {
 public:
  explicit Recommender(const Job& job) : cutoffs_(cutoffs_of(job)) {}

  ModelInfo shapes(const Job& job, Sizes sizes) const override {
    const ModelSpec& spec = job.model;
    ModelInfo model_info = blank_model_info(spec);
    TokenEnds::declare_embedding(model_info, spec, sizes.inputs, usual_bound(spec.embedding));
    Recurrent::declare(model_info, "gru", forward_gru(spec), spec.dropout > 0);
    TokenEnds::declare_output(model_info, spec, {sizes.classes, spec.hidden}, usual_bound(spec.hidden));
    model_info.workload.need({Operation::kRanking});
    return model_info;
  }

  std::vector<std::string_view> options() const override { return {"top", "exclude-seen"}; }

  std::vector<Figure> figures(const Score& score) const override {
    const auto predictions = static_cast<double>(score.tokens);
    std::vector<Figure> all;
    for (Index at = 0; at < std::ssize(cutoffs_); ++at) {
      all.push_back(
          {fmt::format("recall_at_{}", cutoffs_[at]), score.tally(at * kTallies + kHits) / predictions});
      all.push_back({fmt::format("mrr_at_{}", cutoffs_[at]),
                     score.tally(at * kTallies + kReciprocalRanks) / predictions});
    }
    return all;
  }

 private:
  std::unique_ptr<Architecture> architecture(const Parts& parts) const override {
    return std::make_unique<RecommenderLayers>(parts);
  }

  std::vector<Index> cutoffs_;
};

}  // namespace

std::unique_ptr<Kind> recommender_kind(const Job& job) { return std::make_unique<Recommender>(job); }

}  // namespace congru
