#include "scheduler/checkpoint_writer.h"

#include "base/error.h"

namespace congru {

CheckpointWriter::CheckpointWriter(SaveOrder order, Index steps_done, const ClusterSpec& cluster,
                                   Outbox& outbox)
    : order_(std::move(order)), steps_done_(steps_done), own_thread_(outbox.allows_threads()) {
  order_.folder.begin(order_.checkpoint, cluster.shards());
  const std::vector<std::string> files = order_.folder.files(order_.checkpoint);
  order_.older_kept.insert(order_.checkpoint.step);
  for (Index shard = 0; shard < cluster.shards(); ++shard)
    outbox.send(holder_of_shard(cluster, shard), Save{steps_done, files[shard]});
}

CheckpointWriter::~CheckpointWriter() {
  commit_.reset();
  if (!whole_) order_.folder.abandon(order_.checkpoint.step);
}

void CheckpointWriter::record(Index shard, const Saved& saved) {
  if (saved.steps_done != steps_done_ || commit_) return;
  if (!saved.error.empty()) throw Error("{}", saved.error);
  checksums_[shard] = saved.checksum;
  if (checksums_.size() < order_.checkpoint.files.size()) return;
  for (const auto& entry : checksums_) order_.checkpoint.checksums.push_back(entry.second);
  commit_.emplace(
      [this] {
        order_.folder.finish(order_.checkpoint);
        whole_ = true;
        order_.folder.keep_only(order_.older_kept);
        return false;
      },
      own_thread_);
}

bool CheckpointWriter::poll() { return commit_ && commit_->poll(); }

std::vector<Index> CheckpointWriter::shards_awaited() const {
  std::vector<Index> shards;
  for (Index shard = 0; shard < std::ssize(order_.checkpoint.files); ++shard) {
    if (!checksums_.contains(shard)) shards.push_back(shard);
  }
  return shards;
}

std::string what_is_kept(Index steps_done, Index steps_saved) {
  if (steps_saved == 0) return "nothing of this run is saved, so the same command starts from the beginning";
  std::string resuming = fmt::format(
      "the checkpoint of step {} is intact, and the same command resumes from there", steps_saved);
  if (steps_done <= steps_saved) return resuming;
  if (steps_done == steps_saved + 1) return fmt::format("step {} is not saved; {}", steps_done, resuming);
  return fmt::format("steps {} to {} are not saved; {}", steps_saved + 1, steps_done, resuming);
}

}  // namespace congru
