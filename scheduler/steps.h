#pragma once

#include <map>
#include <optional>
#include <vector>

#include "scheduler/dispatcher.h"
#include "scheduler/membership.h"
#include "scheduler/step_tally.h"

namespace congru {

// Follows each slice through its steps, and tells the shards how to apply what they have summed.
//
// Without staleness, all slices of a step make one update. With it, each slice makes its own, and that is
// held back while it would put the slice more than `staleness` steps ahead of the slowest. Slices are either
// handed out through the dispatcher or bound to ranks, which compute them unasked.
class Steps {
 public:
  // All must outlive it.
  struct Context {
    const Membership& membership;
    Dispatcher& dispatcher;
    Client& client;
  };

  Steps(const Context& context, const Slicing& slicing, Index updates);

  void record(Index worker, const Computed& computed, double now);
  void record(TaskId holder, Summed summed);
  // No slice that the worker has touched counts, even one that it has reported: its pushes may have been
  // lost.
  void discard_slices_of(Index worker);
  // Applies whatever is ready.
  void decide(double now);

  // Of the slowest slice.
  Index steps_done() const { return steps_done_; }
  // Of the foremost.
  Index most_steps_done() const;
  Index updates() const { return updates_; }
  // An attempt number that is not yet used.
  Index next_attempt() const { return last_attempt_ + 1; }
  bool bound() const { return bound_; }

  // For slices that are handed out.

  void run_until(Index step) {
    last_step_ = step;
    may_open_ = true;
  }
  bool running() const { return steps_done_ < last_step_; }
  // Gives the dispatcher the slices that may begin.
  void open_slices();
  // Stops once the steps that have begun are done, and all slices are at the same one.
  void pause_soon() { last_step_ = std::min(last_step_, std::max(steps_done_, highest_opened_)); }
  // Stops now, and forgets the slices that are not applied. Nothing but a save may follow on these sums.
  void drop_open_slices();
  // Whether an update waits for nothing but the shards' reports.
  bool update_is_near() const;
  // Whether the worker's own GPU clips and applies each step, before the scheduler hears that it is summed.
  bool gpu_decides() const;
  // For a worker that is alive, and has pushed nothing of the slice or the run that it holds.
  void return_slice_of(Index worker);
  // The next step whose slices are all applied.
  std::optional<StepReport> take_report();

  // For slices that are bound to ranks.

  // The rank holds no other up, and has nothing for their steps.
  void skip_steps(Index rank) { tracks_[rank].skipping = true; }
  // Its lead counts from here.
  void stop_skipping(Index rank);
  bool is_decided(Index rank) const { return !tracks_[rank].result; }
  Index steps_done(Index rank) const { return tracks_[rank].applied; }
  Index attempt(Index rank) const { return tracks_[rank].attempt; }

 private:
  // One slice, and the state of its next step.
  struct Track {
    Index applied = 0;
    Index lead_from = 0;  // The step from which staleness counts.
    Index attempt = 0;
    bool opened = false;
    std::optional<Computed> result;
    Index worker = 0;  // Of the result.
    bool skipping = false;
    bool skip_sent = false;  // The shards know that it has nothing for the step.
  };

  Index staleness() const { return membership_.train().staleness; }
  void reopen(Track& track, bool new_attempt);
  bool all_reported();
  // With staleness: the most steps that a slice may have applied, counted from its `lead_from`.
  Index lead_limit() const;
  static bool is_within(const Track& track, Index limit) {
    return track.applied + 1 - track.lead_from <= limit;
  }
  void decide_each();
  // For slices that make one update. It returns false if that cannot be decided yet.
  bool apply(std::span<Track> tracks, Index slice);
  void tell_shards(const Message& message) { membership_.tell_shards(message); }

  const Membership& membership_;
  Dispatcher& dispatcher_;
  Client& client_;
  bool bound_;
  std::vector<Track> tracks_;  // By slice.
  Index results_ = 0;          // How many of them have one.
  ShardReports shard_reports_;
  Index steps_done_;
  Index updates_;
  std::vector<const Computed*> applied_slices_;
  Index last_attempt_;
  bool refused_ = false;  // By the client.

  Index last_step_;
  Index highest_opened_;
  bool may_open_ = false;
  std::map<Index, StepTally> tallies_;  // By step.
  double seconds_since_result_ = 0;
  double result_at_ = 0;
};

}  // namespace congru
