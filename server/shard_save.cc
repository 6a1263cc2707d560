#include "server/shard_save.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {

std::optional<Saved> ShardSave::poll() {
  if (has_answered()) return std::nullopt;
  try {
    finished_ = writer_.poll();
    if (finished_) return Saved{steps_done_, *snapshot_->saved(), hardware_};
  } catch (const std::exception& error) {
    finished_ = true;
    return Saved{.steps_done = steps_done_, .error = error.what()};
  }
  stalled_seconds_ += std::min(std::exchange(since_poll_, {}).seconds(), kLongestTick);
  if (const Index done = snapshot_->tasks_done(); std::exchange(tasks_seen_, done) != done)
    stalled_seconds_ = 0;
  if (stalled_seconds_ <= stall_seconds_) return std::nullopt;
  return Saved{.steps_done = steps_done_,
               .error = fmt::format("writing {} has made no progress for {} (cluster.stall_seconds)", path_,
                                    in_seconds(stall_seconds_))};
}

}  // namespace congru
