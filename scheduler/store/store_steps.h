#pragma once

#include "comm/role.h"
#include "scheduler/shard_reports.h"

namespace congru {

// How far a store has come. It is saved with the weights.
struct StoreProgress {
  Index steps = 0;
  Index updates = 0;
  double rate = 0;
};

// Decides the steps of a user's ranks: of all together or, with staleness, of each on its own. A rank that
// rests, at a barrier or for good, holds no other up.
class StoreSteps {
 public:
  // `start` is what the servers were given, and must outlive this.
  StoreSteps(const Start& start, const StoreProgress& progress, Outbox& outbox);

  void record(Index rank, const Stepped& stepped);
  void record(TaskId server, Summed summed) {
    reports_.record(server, std::move(summed), start_.job.cluster, start_.shard_of_piece);
  }
  void rest(Index rank) { ranks_[rank].resting = true; }
  // Staleness counts from here.
  void wake(Index rank);
  // Whatever is ready.
  void decide();

  bool is_decided(Index rank) const { return !ranks_[rank].undecided; }
  Index steps_done(Index rank) const { return ranks_[rank].steps; }
  // With staleness, the steps are the foremost rank's.
  StoreProgress progress() const;
  Index slowest_steps() const { return std::ranges::min(ranks_, {}, &Rank::steps).steps; }

 private:
  struct Rank {
    Index steps = 0;
    Index woke_at = 0;
    std::optional<Stepped> undecided;
    bool resting = false;
    bool excused = false;  // The servers know that it sits the open step out.
  };

  void decide_together();
  void decide_each();
  // For ranks with one step between them. It returns false if a server has yet to report.
  bool apply(std::span<Rank> ranks, Index slice);
  void tell_servers(const Message& message);

  const Start& start_;
  Outbox& outbox_;
  ShardReports reports_;
  std::vector<Rank> ranks_;
  Index updates_;
  double rate_;
};

}  // namespace congru
