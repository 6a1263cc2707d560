#pragma once

// A recommender's keys, columns and scores, and what `congru init` chooses for it.

#include <algorithm>
#include <unordered_map>

#include "base/wording.h"
#include "models/examples/example_kind.h"
#include "models/init/example_choices.h"

namespace congru::recommender {

inline KindRules kind_rules() {
  const ColumnRoles columns{
      {.key = "session",
       .usual_names = {"sessionid", "session", "sessionkey", "usersession", "sid", "visitid", "visit"},
       .other_names = {"userid", "user", "uid", "visitorid", "customerid", "customer", "basketid", "orderid"},
       .recurs = true},
      {.key = "item",
       .usual_names = {"itemid", "item", "itemkey", "iid"},
       .other_names = {"productid", "product", "sku", "asin", "aid", "articleid", "movieid", "trackid",
                       "songid", "videoid", "page", "pageid", "url"},
       .recurs = true},
      {.key = "time",
       .usual_names = {"timestamp", "datetime", "eventtime", "eventtimestamp", "unixtime", "createdat"},
       .other_names = {"time", "ts", "timeframe"},
       .required = false},
      {.key = "date", .usual_names = {"date"}, .other_names = {"eventdate"}, .required = false}};
  return {
      .name = "recommender",
      .data = {.examples = ExampleForm::kSession,
               .unit = "session",
               .columns = columns,
               .input_count = std::ssize(columns)},
      .defaults = {"model.embedding=128", "model.hidden=128", "train.batch=128", "train.length=50"},
      .fixed_keys = {{"model.bidirectional",
                      "false for a recommender model, which would otherwise read what it is to predict"}}};
}

// An evaluation has these for each cutoff.
enum Tally : Index { kHits, kReciprocalRanks, kTallies };

constexpr Index kFirstItem = kEndOfLine + 1;
constexpr Index kItemsShown = 10;

// 20 comes first, since training goes by it.
inline std::vector<Index> cutoffs_of(const Job& job) {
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

// Finds the rank of each target of a batch, as far as the cutoffs need it.
class TargetRanks {
 public:
  TargetRanks(Evaluator& evaluator, const ClassOutput& output, std::vector<Index> cutoffs)
      : evaluator_(evaluator),
        output_(output),
        cutoffs_(std::move(cutoffs)),
        items_(evaluator.classes(output)) {}

  // `features` must not be in the evaluator's slot 1.
  Stages add_to(Score& score, const ExampleBatch& batch, ConstMatrix features, bool exclude_seen) {
    score = {0, features.rows, std::vector<double>(kTallies * cutoffs_.size())};
    std::vector<Prediction> open;
    for (const Example& session : batch.examples) {
      for (Index time = 0; time < std::ssize(session.input); ++time)
        open.push_back({std::ssize(open), std::ssize(seen_), time});
      seen_.emplace_back(exclude_seen ? session.input : Tokens{});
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

// A run folder of format 1 has no shares, but its items are numbered by falling count.
inline Answer most_popular(const Lexicon& lexicon, Index top) {
  const auto& popular = lexicon.popular;
  Answer answer{.popular = true};
  for (Index rank = 0;
       rank < std::min(top, popular.empty() ? lexicon.inputs.size() - kFirstItem : std::ssize(popular));
       ++rank) {
    const auto [id, share] =
        popular.empty() ? std::pair<TokenId, double>(kFirstItem + rank, 0) : popular[rank];
    answer.ranked.emplace_back(lexicon.inputs.token(id), share);
  }
  return answer;
}

inline std::string choose_keys(const Chooser& choose) {
  const Job given = choose.job();
  const ExampleCensus sessions = first_census(choose, given);
  const Index items = sessions.inputs.distinct;
  const Index predictions = sessions.inputs.tokens - sessions.examples;
  choose_validation(choose, given, sessions, items < 200'000 ? 5'000 : 1'000);
  const bool tied = choose.is_open("model.tied")
                        ? choose.is_open("model.embedding") || choose.is_open("model.hidden")
                        : given.model.tied;
  choose("model.tied", tied, "one table for input and output");
  choose.widths(given, items < 5'000 || items > 500'000 ? 64 : 96, tied);
  choose("model.dropout", 0.3, "raise it if the valid loss rises");
  if (items > 5'000 && given.train.smoothing == 0)
    choose("model.samples", 2048, "a sampled softmax, since the items are many");
  const Index length = std::clamp<Index>(round_up(sessions.usual_length, 10), 20, 500);
  const Index each_step = std::clamp<Index>(predictions / 200, 64, 1024);
  const Index batch = std::max<Index>(4, each_step * sessions.examples / predictions);
  choose.batch(given, batch);
  choose("train.length", length);
  choose.schedule(given, epochs_for(3000, batch, sessions, predictions < 5'000'000 ? 10 : 4, 20), 0.005);
  choose("train.clip", 5.0);
  return fmt::format("A recommender for {} over {}.", counted(sessions.examples, "session"),
                     counted(items, "item"));
}

class KindWithoutNetwork : public ExampleKind {
 public:
  KindWithoutNetwork() : ExampleKind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  std::vector<std::string_view> options() const override { return {"top", "exclude-seen"}; }
  std::vector<std::string_view> evaluation_options() const override { return {"at", "exclude-seen"}; }

  std::vector<Figure> figures(const Job& job, const Score& score) const override {
    const std::vector<Index> cutoffs = cutoffs_of(job);
    const auto predictions = static_cast<double>(score.tokens);
    std::vector<Figure> all;
    for (Index at = 0; at < std::ssize(cutoffs); ++at) {
      all.push_back(
          {fmt::format("recall_at_{}", cutoffs[at]), score.tally(at * kTallies + kHits) / predictions});
      all.push_back({fmt::format("mrr_at_{}", cutoffs[at]),
                     score.tally(at * kTallies + kReciprocalRanks) / predictions});
    }
    return all;
  }
};

}  // namespace congru::recommender
