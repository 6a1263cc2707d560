#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "comm/messages/role.h"
#include "scheduler/worker_speeds.h"

namespace congru {

// Hands slices to whichever workers are free, the earliest slice first; or gives each worker a run of them.
class Dispatcher {
 public:
  WorkerSpeeds& speeds() { return speeds_; }

  void add(const Compute& compute);
  // Before `hand_out`, for slices of one sum. If a whole step waits, and all workers are free and about
  // equally fast, each is given an equal run of neighbouring slices, which it can add up itself.
  // Whether or not it deals runs, the step is timed from this call.
  void deal_runs(const std::set<Index>& workers);
  // With `in_order`, the slices are of one sum. Then none goes out that is more than twice the workers ahead
  // of the earliest unfinished one, which bounds what a server must hold back; and a worker gets none if
  // others would finish them all sooner. Without it, the fastest workers come first.
  void hand_out(const std::set<Index>& workers, bool in_order, Outbox& outbox);
  // The worker is free again. Returns whether the slice was its own, and is still wanted.
  bool finish(Index worker, const Computed& computed);
  // The worker will not finish its slice. Returns that, if it is still wanted, for the caller to add again.
  // The rest of its run goes to the others.
  std::optional<Slice> release(Index worker);
  // No slice is wanted any more. Those who have one stay busy until they report it.
  void cancel();
  // Like `cancel`, and also marks every worker as free.
  void reset();

  // The slices that the worker has finished but not pushed, since its run is not over.
  Range unsent_slices_of(Index worker) const;
  std::vector<Index> busy_workers() const;
  std::optional<Slice> slice_of(Index worker) const;

 private:
  using Key = std::pair<Index, Index>;  // A step and a slice of it.
  struct Busy {
    Compute compute;
    bool wanted = true;
  };

  static Key key_of(const Slice& slice) { return {slice.step, slice.index}; }
  bool is_busy(Index worker) const { return worker < std::ssize(busy_) && busy_[worker]; }
  bool whole_step_waits() const;
  void assign(Index worker, const Compute& compute);
  bool better_left_to_others(Index worker, const std::set<Index>& workers) const;

  WorkerSpeeds speeds_;
  std::map<Key, Compute> waiting_;
  std::map<Index, std::deque<Compute>> runs_;  // By worker: the slices that it has yet to get.
  std::vector<std::optional<Busy>> busy_;      // By worker.
};

}  // namespace congru
