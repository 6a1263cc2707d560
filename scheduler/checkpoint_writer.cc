#include "scheduler/checkpoint_writer.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

CheckpointWriter::CheckpointWriter(SaveOrder order, Index steps_done, const ClusterSpec& cluster,
                                   Outbox& outbox)
    : order_(std::move(order)), steps_done_(steps_done), own_thread_(outbox.allows_threads()) {
  check_lock();
  order_.folder.begin(order_.checkpoint, cluster.shards(), order_.is_in_chain);
  order_.older_kept.insert(order_.checkpoint.step);
  for (Index shard = 0; shard < cluster.shards(); ++shard) {
    const std::vector<ShardFile>& chain = order_.checkpoint.shards[shard];
    const Lineage lineage{chain.size() > 1 ? chain[chain.size() - 2].checksum : "", order_.is_in_chain};
    outbox.send(holder_of_shard(cluster, shard),
                Save{steps_done, order_.folder.path_of(chain.back()), lineage});
  }
}

void CheckpointWriter::check_lock() const {
  if (const auto lock = order_.lock.lock()) lock->check();
}

CheckpointWriter::~CheckpointWriter() {
  commit_.reset();
  try {
    if (whole_) return;
    // The folder may be another run's checkpoint by now.
    check_lock();
    order_.folder.abandon(order_.checkpoint.step);
  } catch (const std::exception&) {
    // A later checkpoint removes it.
  }
}

void CheckpointWriter::record(Index shard, const Saved& saved) {
  if (saved.steps_done != steps_done_ || commit_) return;
  if (!saved.error.empty()) throw Error("{}", saved.error);
  Checkpoint& checkpoint = order_.checkpoint;
  std::vector<ShardFile>& chain = checkpoint.shards.at(shard);
  if (!chain.back().checksum.empty()) return;
  if (saved.file.deltas == 0) chain.erase(chain.begin(), chain.end() - 1);
  chain.back().checksum = saved.file.checksum;
  chain.back().bytes = saved.file.bytes;
  for (const ShardFile& earlier : std::span(chain).first(chain.size() - 1))
    chain.back().bytes -= earlier.bytes;
  for (const auto& [name, parameter] : checkpoint.schema.value()) {
    if (parameter.is_weight && saved.file.digests.contains(name))
      checkpoint.digests[name] += saved.file.digests.at(name);
  }
  checkpoint.hardware.insert(saved.hardware);
  if (!shards_awaited().empty()) return;
  if (std::ranges::all_of(checkpoint.shards, [](const auto& files) { return files.size() == 1; }))
    checkpoint.parent.reset();
  commit_.emplace(
      [this] {
        check_lock();
        order_.folder.finish(order_.checkpoint);
        whole_ = true;
        try {
          order_.folder.keep_only(order_.older_kept);
        } catch (const std::runtime_error& error) {
          warning_ = fmt::format("warning: an old checkpoint could not be removed: {}", error.what());
        }
        return false;
      },
      own_thread_);
}

bool CheckpointWriter::poll() { return commit_ && commit_->poll(); }

std::vector<Index> CheckpointWriter::shards_awaited() const {
  std::vector<Index> shards;
  for (Index shard = 0; shard < std::ssize(order_.checkpoint.shards); ++shard) {
    if (order_.checkpoint.shards[shard].back().checksum.empty()) shards.push_back(shard);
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
