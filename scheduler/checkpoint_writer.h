#pragma once

#include <atomic>

#include "base/background_work.h"
#include "comm/messages/role.h"
#include "scheduler/client.h"

namespace congru {

// One checkpoint, from the order to the shards until its manifest is written. Steps go on meanwhile, so even
// the manifest is written in the background. One that is not whole when this is destroyed is removed.
class CheckpointWriter {
 public:
  CheckpointWriter(SaveOrder order, Index steps_done, const ClusterSpec& cluster, Outbox& outbox);
  CheckpointWriter(const CheckpointWriter&) = delete;
  ~CheckpointWriter();

  // These two throw what went wrong, here or at a shard.
  void record(Index shard, const Saved& saved);
  // Whether it is whole.
  bool poll();

  Index steps_done() const { return steps_done_; }
  const Checkpoint& checkpoint() const { return order_.checkpoint; }
  // Once it is whole, if there is one.
  const std::string& warning() const { return warning_; }
  std::vector<Index> shards_awaited() const;

 private:
  void check_lock() const;

  SaveOrder order_;
  Index steps_done_;
  bool own_thread_;
  std::atomic<bool> whole_ = false;
  std::string warning_;
  std::optional<BackgroundWork> commit_;
};

// Such as "steps 11 to 14 are not saved; the checkpoint of step 10 is whole, and ...".
std::string what_is_kept(Index steps_done, Index steps_saved);

}  // namespace congru
