#include "scheduler/decisions.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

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
  reports_.clear();
  updates_ = steps_done * (train_.staleness > 0 ? train_.slices : 1);
}

bool Decisions::left_to_the_gpu() const {
  return membership_.plan().backend == Backend::kCuda && membership_.cluster().servers == 0 &&
         train_.staleness == 0;
}

void Decisions::begin_step(Index step) {
  if (left_to_the_gpu())
    outbox_.send(holder_of_shard(membership_.cluster(), 0), ApplyWhenSummed{step, schedule_.rate(step)});
}

void Decisions::record(TaskId holder, Summed summed) {
  reports_.record(holder, std::move(summed), membership_.cluster(), membership_.plan().shard_of_piece);
}

std::optional<Decisions::Made> Decisions::decide(Index step, Index slice, const Score& score) {
  const ClusterSpec& cluster = membership_.cluster();
  const std::optional<ShardReports::Total> total =
      reports_.take(step, slice, cluster, membership_.plan().shard_of_piece);
  if (!total) return std::nullopt;
  const Clipping clipping = mean_over(score.tokens, train_.clip);
  const Made made{gradient_norm(clipping, total->squares), total->sum_seconds, total->update_seconds};
  check_finite(step, score, made.norm);
  if (left_to_the_gpu()) return made;

  const Apply apply{step, schedule_.rate(step), gradient_scale(clipping, total->squares), slice, ++updates_};
  for (Index shard = 0; shard < cluster.shards(); ++shard)
    outbox_.send(holder_of_shard(cluster, shard), apply);
  return made;
}

}  // namespace congru
