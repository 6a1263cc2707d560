#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "comm/messages/messages.h"

namespace congru {

void add_sizes(const std::vector<TableSize>& more, std::vector<TableSize>& sizes);

// Collects what the shards have summed.
class ShardReports {
 public:
  struct Total {
    double squares = 0;
    // Of the slowest shard. The update is that of the step before.
    double sum_seconds = 0;
    double update_seconds = 0;
    std::vector<TableSize> tables;
    Fullness fullness;  // Of the fullest.
  };

  void record(TaskId holder, Summed summed, const ClusterSpec& cluster);
  // Nothing while a shard has yet to report on those attempts.
  std::optional<Total> take(Index step, Index slice, Index attempts, const ClusterSpec& cluster);

 private:
  std::map<std::pair<Index, Index>, std::map<Index, Summed>> sums_;  // By step and slice, then by shard.
};

}  // namespace congru
