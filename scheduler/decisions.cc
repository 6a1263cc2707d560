#include "scheduler/decisions.h"

#include <algorithm>
#include <cmath>

#include "ops/error.h"

namespace congru {

// Saturated gates can keep a hopeless loss finite, so it is the perplexity that must be.
void check_finite(Index step, const Score& score, double norm) {
  if ((score.tokens == 0 || std::isfinite(std::exp(score.mean()))) && std::isfinite(norm)) return;
  throw Error(
      "training diverged at step {}: the loss is {:.4g}, and its {} is not finite. Any earlier checkpoints "
      "are kept; lower train.rate or set train.clip, and start again with another --out",
      step, score.mean(), std::isfinite(norm) ? "perplexity" : "gradient");
}

void Decisions::restart(Index steps_done) {
  sums_.clear();
  updates_ = steps_done * (train_.staleness > 0 ? train_.slices : 1);
}

void Decisions::record(TaskId holder, Summed summed) {
  if (!membership_.holds_shard(holder) ||
      std::ranges::count(membership_.plan().shard_of_piece, holder.rank) != std::ssize(summed.squares)) {
    throw Error("{} reported on pieces that it does not hold", holder.name());
  }
  auto& by_shard = sums_[{summed.step, summed.slice}];
  by_shard[holder.rank] = std::move(summed);
}

std::optional<Decisions::Made> Decisions::decide(Index step, Index slice, const Score& score) {
  const auto found = sums_.find({step, slice});
  if (found == sums_.end() || std::ssize(found->second) < membership_.cluster().shards()) return std::nullopt;
  const std::map<Index, Summed> sums = std::move(sums_.extract(found).mapped());

  // In piece order, which no cluster changes.
  std::vector<std::size_t> taken(sums.size());
  double squares = 0;
  for (const Index shard : membership_.plan().shard_of_piece)
    squares += sums.at(shard).squares[taken[shard]++];
  // With staleness, a slice of a short batch may be empty.
  const auto tokens = static_cast<double>(std::max<Index>(1, score.tokens));
  Made made{.norm = std::sqrt(squares) / tokens};
  check_finite(step, score, made.norm);

  const double clipping = train_.clip > 0 ? std::min(1.0, train_.clip / (made.norm + 1e-6)) : 1;
  const Apply apply{step, timetable_.rate(step), clipping / tokens, slice, ++updates_};
  for (const auto& [shard, summed] : sums) {
    made.sum_seconds = std::max(made.sum_seconds, summed.sum_seconds);
    made.update_seconds = std::max(made.update_seconds, summed.update_seconds);
    outbox_.send(holder_of_shard(membership_.cluster(), shard), apply);
  }
  return made;
}

}  // namespace congru
