#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "scheduler/decisions.h"
#include "scheduler/worker_speeds.h"

namespace congru {

// Training with staleness, up to a step at which all slices meet again. Each slice goes through its steps in
// order and is applied on its own, at most `staleness` steps ahead of the slowest.
class StaleSteps {
 public:
  StaleSteps(const TrainSpec& train, Index steps_done, Index meeting_step, WorkerSpeeds& speeds);

  // The slices that lag most go to the fastest idle workers.
  void hand_out(const std::set<Index>& workers, Outbox& outbox);
  void record(Index worker, const Computed& computed);
  void take_back(Index worker);
  // Decides each slice that is ready for it.
  void decide(Decisions& decisions, const ClusterSpec& cluster);
  // The next step, once all its slices are applied. Its wall time is left for the caller.
  std::optional<StepReport> take_step();
  // Brings the meeting forward to the highest step that has begun.
  void meet_soon() { meeting_step_ = highest_begun_; }

  bool met() const { return steps_done_ == meeting_step_; }
  std::vector<Index> busy_workers() const { return {busy_.begin(), busy_.end()}; }

 private:
  struct Track {
    Index applied = 0;
    std::optional<Index> worker;  // Of its next step, until that is decided.
    std::optional<Computed> computed;
  };
  struct Tally {
    Index slices = 0;
    StepReport report;
  };

  WorkerSpeeds& speeds_;
  Index staleness_;
  Index steps_done_;
  Index highest_begun_;
  Index meeting_step_;
  std::vector<Track> tracks_;       // By slice.
  std::map<Index, Tally> tallies_;  // By step.
  std::set<Index> busy_;
};

}  // namespace congru
