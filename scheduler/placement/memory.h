#pragma once

#include <vector>

#include "job/job.h"
#include "job/layout.h"
#include "scheduler/placement/plan.h"

namespace congru {

// Upper estimates of each task's peak, in bytes.
class MemoryModel {
 public:
  MemoryModel(const Job& job, const Layout& layout);

  Index scheduler() const;
  Index server(Index shard) const;
  // On its host. Without servers, this is the whole process, the scheduler included.
  Index worker(Backend backend, Index replicas) const;
  // What a user's program needs for the store's sake, whatever else it does.
  Index rank() const;
  // What one replica keeps on its device.
  Index replica(Backend backend, Index replicas) const;
  // What a shard can use for the old values of a save in the background. It saves with less too, or none.
  Index save(Index shard, bool on_gpu) const;
  // Why the plan's servers cannot keep their tables as the job asks, if so.
  std::optional<Problem> problem_with_tables(const Plan& plan) const;

 private:
  struct Share {
    Index dense = 0;
    Index tables = 0;
    Index state = 0;  // The optimizer's, for the dense weights.
    int most_moments = 0;
    Index stored = 0;   // All that the tables take in memory, those for any id at their caps.
    Index indexes = 0;  // With the next, what they take if they are on disk.
    Index on_disk = 0;
    bool is_unbounded = false;
    bool has_bf16 = false;
  };

  Index length() const;
  Index slice_tokens() const;
  Index rows_of(Index tokens) const;
  Index table_floats(const Share& share) const;
  Index shard_floats(const Share& share) const;

  const Job& job_;
  const Workload& work_;
  std::vector<Share> shares_;  // In floats, as all below.
  Share all_;
  Index starting_values_ = 0;
};

// Gives each shard of the plan memory for saving in the background, out of what its host has to spare.
void add_memory_for_saves(const MemoryModel& memory, const ClusterSpec& cluster, Plan& plan);

}  // namespace congru
