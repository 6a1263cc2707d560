#include "scheduler/store/store_steps.h"

#include <cmath>
#include <limits>

#include "base/error.h"

namespace congru {

StoreSteps::StoreSteps(const Start& start, const StoreProgress& progress, Outbox& outbox)
    : start_(start),
      outbox_(outbox),
      ranks_(start.job.cluster.workers, {progress.steps, progress.steps}),
      updates_(progress.updates),
      rate_(progress.rate) {}

void StoreSteps::record(Index rank, const Stepped& stepped) {
  Rank& own = ranks_[rank];
  if (stepped.step != own.steps + 1 || own.resting)
    throw Error("{} ended step {} out of turn", worker_id(rank).name(), stepped.step);
  own.undecided = stepped;
}

void StoreSteps::wake(Index rank) {
  ranks_[rank].resting = false;
  ranks_[rank].woke_at = ranks_[rank].steps;
}

StoreProgress StoreSteps::progress() const {
  return {std::ranges::max(ranks_, {}, &Rank::steps).steps, updates_, rate_};
}

void StoreSteps::tell_servers(const Message& message) {
  for (Index server = 0; server < start_.job.cluster.servers; ++server)
    outbox_.send(server_id(server), message);
}

void StoreSteps::decide() { start_.job.train.staleness > 0 ? decide_each() : decide_together(); }

void StoreSteps::decide_together() {
  if (std::ranges::none_of(ranks_, [](const Rank& rank) { return rank.undecided.has_value(); })) return;
  bool all_in = true;
  for (Index slice = 0; slice < std::ssize(ranks_); ++slice) {
    Rank& rank = ranks_[slice];
    if (rank.undecided) continue;
    all_in &= rank.resting;
    if (rank.resting && !std::exchange(rank.excused, true)) tell_servers(Rest{rank.steps + 1, slice});
  }
  if (all_in) apply(ranks_, 0);
}

// A rank's next pull waits for its step to be applied, so holding that back is what bounds its lead.
void StoreSteps::decide_each() {
  for (bool moved = true; std::exchange(moved, false);) {
    Index slowest = std::numeric_limits<Index>::max();
    for (const Rank& rank : ranks_) {
      if (!rank.resting) slowest = std::min(slowest, rank.steps - rank.woke_at);
    }
    for (Index slice = 0; slice < std::ssize(ranks_); ++slice) {
      Rank& rank = ranks_[slice];
      if (rank.undecided && rank.steps + 1 - rank.woke_at - start_.job.train.staleness <= slowest)
        moved |= apply({&rank, 1}, slice);
    }
  }
}

bool StoreSteps::apply(std::span<Rank> ranks, Index slice) {
  const Index step = ranks.front().steps + 1;
  const std::optional<ShardReports::Total> total =
      reports_.take(step, slice, start_.job.cluster, start_.shard_of_piece);
  if (!total) return false;
  Index count = 0;
  std::optional<double> new_rate;
  for (Rank& rank : ranks) {
    const Stepped stepped = std::exchange(rank.undecided, std::nullopt).value_or(Stepped{});
    count += stepped.count;
    if (!new_rate) new_rate = stepped.new_rate;
    rank.steps = step;
    rank.excused = false;
  }
  rate_ = new_rate.value_or(rate_);
  const TrainSpec& train = start_.job.train;
  const Clipping clipping = mean_over(count, train.clip);
  const double norm = gradient_norm(clipping, total->squares);
  if (!std::isfinite(norm) && !train.optimizer.is_plain_sum())
    throw Error(
        "the gradient of step {} is not finite, so it was not applied; lower the rate, or check what is "
        "pushed",
        step);
  tell_servers(Apply{step, rate_, gradient_scale(clipping, total->squares), slice, ++updates_});
  return true;
}

}  // namespace congru
