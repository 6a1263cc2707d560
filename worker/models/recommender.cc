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
  SeenItems() = default;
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
    const Ids targets = batch.targets.ids;
    const ConstMatrix features = forward(*pulls.parameters, batch, {});
    // One more than the cutoff shows whether a tie reaches past it.
    const Index listed = std::ranges::max(cutoffs_) + 1 + (exclude_seen_ ? batch.inputs.steps : 0);
    const Ranks ranks{std::min(listed, items_), kFirstItem};
    score = {0, std::ssize(targets), std::vector<double>(kTallies * cutoffs_.size())};
    constexpr Index kMostRanksHeld = 1 << 22;
    const Index rows_each = std::max<Index>(1, kMostRanksHeld / ranks.count);
    Index lane = -1;
    Index time = 0;
    SeenItems seen;
    Range rows;
    do {
      rows = chunk(features.rows, rows.end(), rows_each);
      for (Stages sweep = ends.output().score(pulls, features.row_range(rows),
                                              targets.subspan(rows.first, rows.count), ranks);
           sweep.resume();)
        co_await kNextStage;
      score.loss += ends.output().total_loss();
      for (Index row = 0; row < rows.count; ++row) {
        if (lane < 0 || ++time == batch.inputs.lengths[lane]) {
          time = 0;
          seen = SeenItems(exclude_seen_ ? batch.examples[lane + 1].input : Tokens{});
          ++lane;
        }
        const Index target = targets[rows.first + row];
        if (target >= kFirstItem && !seen.up_to(time, target))
          tally(rank_of_target(ends.output().token(row), seen, time), score);
      }
    } while (rows.end() < features.rows);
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
  // From 1. A tie counts against the target.
  static Index rank_of_target(const TokenScore& token, const SeenItems& seen, Index time) {
    Index rank = 0;
    for (Index at = 0, listed = token.ranks(); at < listed && token.ranked(at).logit >= token.target_logit();
         ++at)
      rank += seen.up_to(time, token.ranked(at).id) ? 0 : 1;
    return rank;
  }

  void tally(Index rank, Score& score) const {
    for (std::size_t at = 0; at < cutoffs_.size(); ++at) {
      if (rank == 0 || rank > cutoffs_[at]) continue;
      ++score.tallies[at * kTallies + kHits];
      score.tallies[at * kTallies + kReciprocalRanks] += 1 / static_cast<double>(rank);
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
