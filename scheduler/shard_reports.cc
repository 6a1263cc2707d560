#include "scheduler/shard_reports.h"

#include "base/error.h"

namespace congru {

void add_sizes(const std::vector<TableSize>& more, std::vector<TableSize>& sizes) {
  for (const TableSize& part : more) {
    auto found = std::ranges::lower_bound(sizes, part.table, {}, &TableSize::table);
    if (found == sizes.end() || found->table != part.table) found = sizes.insert(found, {part.table});
    found->rows += part.rows;
    found->evictions += part.evictions;
  }
}

void ShardReports::record(TaskId holder, Summed summed, const ClusterSpec& cluster) {
  if (!holds_shard(cluster, holder)) throw Error("{} reported a sum, but holds no shard", holder.name());
  auto& by_shard = sums_[{summed.step, summed.slice}];
  by_shard[holder.rank] = std::move(summed);
}

std::optional<ShardReports::Total> ShardReports::take(Index step, Index slice, Index attempts,
                                                      const ClusterSpec& cluster) {
  const auto found = sums_.find({step, slice});
  if (found == sums_.end() || std::ssize(found->second) < cluster.shards()) return std::nullopt;
  for (const auto& [shard, summed] : found->second) {
    if (summed.attempts.value_or(attempts) != attempts) return std::nullopt;
  }
  const std::map<Index, Summed> sums = std::move(sums_.extract(found).mapped());
  Total total;
  ExactSum squares;
  for (const auto& [shard, summed] : sums) {
    squares += summed.squares;
    add_sizes(summed.tables, total.tables);
    total.fullness.share = std::max(total.fullness.share, summed.fullness.share);
    if (total.fullness.problem.empty() && !summed.fullness.problem.empty())
      total.fullness.problem = holder_of_shard(cluster, shard).name() + " " + summed.fullness.problem;
    total.sum_seconds = std::max(total.sum_seconds, summed.sum_seconds);
    total.update_seconds = std::max(total.update_seconds, summed.update_seconds);
  }
  total.squares = squares.value();
  return total;
}

}  // namespace congru
