#include "scheduler/shard_reports.h"

#include "base/error.h"

namespace congru {

void ShardReports::record(TaskId holder, Summed summed, const ClusterSpec& cluster, Ids shard_of_piece) {
  if (!holds_shard(cluster, holder) ||
      std::ranges::count(shard_of_piece, holder.rank) != std::ssize(summed.squares))
    throw Error("{} reported on pieces that it does not hold", holder.name());
  auto& by_shard = sums_[{summed.step, summed.slice}];
  by_shard[holder.rank] = std::move(summed);
}

std::optional<ShardReports::Total> ShardReports::take(Index step, Index slice, Index attempts,
                                                      const ClusterSpec& cluster, Ids shard_of_piece) {
  const auto found = sums_.find({step, slice});
  if (found == sums_.end() || std::ssize(found->second) < cluster.shards()) return std::nullopt;
  // A shard without pieces gets no pushes, and so hears of no attempt.
  for (const auto& [shard, summed] : found->second) {
    if (summed.attempts != attempts && !summed.squares.empty()) return std::nullopt;
  }
  const std::map<Index, Summed> sums = std::move(sums_.extract(found).mapped());
  Total total;
  // In piece order, which no cluster changes.
  std::vector<std::size_t> taken(sums.size());
  for (const Index shard : shard_of_piece) total.squares += sums.at(shard).squares[taken[shard]++];
  for (const auto& [shard, summed] : sums) {
    total.sum_seconds = std::max(total.sum_seconds, summed.sum_seconds);
    total.update_seconds = std::max(total.update_seconds, summed.update_seconds);
  }
  return total;
}

}  // namespace congru
