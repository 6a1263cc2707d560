#pragma once

#include "base/background_work.h"
#include "comm/messages/role.h"
#include "ops/devices.h"
#include "server/shard.h"

namespace congru {

// One Save, from the order to its answer.
class ShardSave {
 public:
  ShardSave(Shard& shard, const Save& order, const Job& job, Index most_bytes, bool own_thread)
      : steps_done_(order.steps_done),
        path_(order.path),
        stall_seconds_(job.cluster.stall_seconds),
        snapshot_(shard.snapshot(order.path, most_bytes, order.lineage)),
        hardware_(shard.device().on_host() ? "a CPU with " + find_cpu().instruction_set : "a GPU"),
        writer_([this] { return snapshot_->write_next(); }, own_thread) {}

  // The answer, once there is one. It gives it only once.
  std::optional<Saved> poll();
  // If not, destroying this waits for the disk.
  bool finished() const { return finished_; }
  bool has_answered() const { return finished_ || stalled_seconds_ > stall_seconds_; }

 private:
  Index steps_done_;
  std::string path_;
  double stall_seconds_;
  bool finished_ = false;
  Index tasks_seen_ = 0;
  Stopwatch since_poll_;
  double stalled_seconds_ = 0;
  std::shared_ptr<Snapshot> snapshot_;
  std::string hardware_;
  BackgroundWork writer_;
};

}  // namespace congru
