#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "comm/role.h"
#include "scheduler/worker_speeds.h"

namespace congru {

// The slices of one synchronous step or one evaluation, from handing them out to adding up their scores.
class Round {
 public:
  Round(Split split, Index step, Index slices, WorkerSpeeds& speeds);

  // Gives the lowest open slices to idle workers, but for one so slow that others would finish them all
  // sooner. It stays within a window of the lowest unfinished one, which bounds the gradients that a server
  // must hold back.
  void hand_out(const std::set<Index>& workers, Outbox& outbox);
  // Ignores slices that the worker does not have.
  void record(Index worker, const Computed& computed);
  // In training this includes the slices that it has reported, since their pushes may have died with it.
  void take_back(Index worker);

  Split split() const { return split_; }
  Index slices() const { return std::ssize(scores_); }
  // Those before the lowest unfinished one.
  Index slices_done() const { return done_; }
  bool complete() const { return done_ == slices(); }
  // In slice order, whatever order they finished in.
  Score total() const;
  double busiest_worker_seconds() const;
  const SliceCost& cost() const { return cost_; }
  std::vector<Index> busy_workers() const;

 private:
  struct Account {
    std::optional<Index> slice;
    std::vector<Index> reported;
    double seconds = 0;
  };

  bool better_left_to_others(Index worker, const std::set<Index>& workers);

  WorkerSpeeds& speeds_;
  Split split_;
  Index step_;
  std::vector<std::optional<Score>> scores_;
  Score evaluated_;
  SliceCost cost_;
  std::set<Index> open_;
  std::map<Index, Account> accounts_;  // By worker.
  Index done_ = 0;
};

}  // namespace congru
