#pragma once

#include <algorithm>

#include "scheduler/decisions.h"

namespace congru {

// Splits the time of a step, or with staleness of one slice. `effort` is summed over its slices, and
// `drain_seconds` passed between the last one's report and the decision.
inline StepParts parts_of_step(const SliceCost& cost, Index workers, const Decisions::Made& made,
                               double drain_seconds, const ClusterSpec& cluster) {
  // Without servers, the norm is taken inside the worker's last push.
  if (cluster.servers == 0) return {cost.seconds - made.sum_seconds, made.shard_seconds()};
  const auto count = static_cast<double>(std::max<Index>(1, workers));
  // A pull waits for the update, and the decision for the sums. Either may be over before anyone waits.
  const double update = std::min(made.update_seconds, cost.pull_seconds / count);
  const double sums = std::min(made.sum_seconds, drain_seconds);
  return {cost.seconds / count, update + sums, cost.pull_seconds / count - update + drain_seconds - sums};
}

}  // namespace congru
