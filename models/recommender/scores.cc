#include "models/recommender/scores.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace congru::recommender {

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

// Finds the rank of each target of a batch, as far as the cutoffs need it.
class TargetRanks {
 public:
  TargetRanks(Evaluator& evaluator, const ClassOutput& output, std::vector<Index> cutoffs)
      : evaluator_(evaluator),
        output_(output),
        cutoffs_(std::move(cutoffs)),
        items_(evaluator.classes(output)) {}

  Stages add_to(Score& score, const ExampleBatch& batch, ConstMatrix features, const EvalSpec& spec) {
    std::vector<Prediction> open;
    Index first_row = 0;
    for (const Example& session : batch.examples) {
      const Index steps = std::ssize(session.input);
      for (Index time = spec.last ? steps - 1 : 0; time < steps; ++time)
        open.push_back({first_row + time, std::ssize(seen_), time});
      first_row += steps;
      seen_.emplace_back(spec.exclude_seen ? session.input : Tokens{});
    }
    score = {0, std::ssize(open), std::vector<double>(kTallies * cutoffs_.size())};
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
        co_await evaluator_.score(output_, own, targets_, {std::min(listed, items_), kFirstItem});
        if (listed == cutoff + 1) score.loss += evaluator_.total_loss();
        tally(part, score, open);
      }
    }
  }

 private:
  struct Prediction {
    Index row;
    Index session;
    Index time;
  };

  // Their features. It leaves their targets in `targets_`.
  ConstMatrix choose_rows(ConstMatrix features, Ids targets, std::span<const Prediction> predictions) {
    std::vector<Index> rows;
    targets_.clear();
    for (const Prediction& prediction : predictions)
      targets_.push_back(targets[rows.emplace_back(prediction.row)]);
    if (std::ssize(rows) == features.rows) return features;
    const ConstMatrix chosen = evaluator_.keep(take_rows(evaluator_.begin().constant(features), rows), 1);
    // It has nothing to pull.
    evaluator_.run().finish();
    return chosen;
  }

  // Those whose rank may lie beyond their list, and still within the cutoff, go to `open`.
  void tally(std::span<const Prediction> predictions, Score& score, std::vector<Prediction>& open) {
    for (Index row = 0; row < std::ssize(predictions); ++row) {
      const Prediction& prediction = predictions[row];
      const auto is_seen = [&](Index item) { return seen_[prediction.session].up_to(prediction.time, item); };
      if (targets_[row] < kFirstItem || is_seen(targets_[row])) continue;
      const TokenScore token = evaluator_.token(row);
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
        score.tallies[cutoff * kTallies + kGains] += 1 / std::log2(static_cast<double>(rank + 1));
      }
    }
  }

  Evaluator& evaluator_;
  const ClassOutput& output_;
  std::vector<Index> cutoffs_;
  Index items_;
  std::vector<SeenItems> seen_;  // By session.
  std::vector<Index> targets_;
};

std::vector<Index> cutoffs_of(const Job& job) {
  std::vector<Index> cutoffs{20};
  for (const Index cutoff : job.eval.at) {
    if (std::ranges::count(cutoffs, cutoff) == 0) cutoffs.push_back(cutoff);
  }
  return cutoffs;
}

Stages score_ranks(Evaluator& evaluator, const ClassOutput& output, const std::vector<Index>& cutoffs,
                   const ExampleBatch& batch, ConstMatrix features, const EvalSpec& spec, Score& score) {
  TargetRanks ranks(evaluator, output, cutoffs);
  co_await ranks.add_to(score, batch, features, spec);
}

}  // namespace congru::recommender
