#include "runtime/reports/slow_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "job/task_id.h"

namespace congru {

std::optional<std::string> SlowRanks::add(const std::vector<double>& slice_seconds) {
  // A rank goes by the fastest of its latest slices, since one may have been the first, or have met a pause.
  constexpr std::size_t kSlices = 3;
  constexpr double kLeastLoss = 0.005;
  latest_.resize(std::max(latest_.size(), slice_seconds.size()));
  std::vector<std::pair<double, Index>> times;
  for (std::size_t rank = 0; rank < latest_.size(); ++rank) {
    std::deque<double>& own = latest_[rank];
    if (rank < slice_seconds.size() && slice_seconds[rank] > 0) own.push_back(slice_seconds[rank]);
    if (own.size() > kSlices) own.pop_front();
    if (own.size() == kSlices) times.emplace_back(std::ranges::min(own), rank);
  }
  if (times.size() < 2) return std::nullopt;
  std::ranges::sort(times);
  const auto [slowest, rank] = times.back();
  const double usual = times[(times.size() - 1) / 2].first;
  if (slowest < 2 * usual + kLeastLoss || std::exchange(named_, rank) == rank) return std::nullopt;
  return fmt::format("{} is slow: it takes {:.0f} ms for a slice, and the others {:.1f} ms",
                     worker_id(rank).name(), 1000 * slowest, 1000 * usual);
}

}  // namespace congru
