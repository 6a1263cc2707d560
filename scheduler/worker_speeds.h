#pragma once

#include <deque>
#include <limits>
#include <vector>

#include "base/index.h"

namespace congru {

// How long each worker has lately taken over a training slice, the wire included, and whether the workers are
// even enough in speed to get equal runs of slices.
class WorkerSpeeds {
 public:
  void tick(double now) { now_ = now; }
  void began(Index worker) { speed_of(worker).began_at = now_; }
  void finished(Index worker);
  void forget(Index worker) { speed_of(worker) = {}; }
  void step_began() { step_began_at_ = now_; }
  void step_ended();

  // 0 for one that has finished too few slices to tell.
  double seconds(Index worker) const {
    return worker < std::ssize(workers_) && workers_[worker].slices >= kTimesToBeSure
               ? workers_[worker].seconds
               : 0;
  }
  // At most the time of the fastest worker that is known.
  double lowest_seconds() const { return lowest_; }

  // A step in equal runs waits for its slowest worker.
  void runs_began(Index workers);
  void cancel_runs();
  void run_ended(Index worker, Index slices);
  // False for a while after one worker has held up three such steps in a row, unless steps without runs have
  // proved even slower.
  bool are_even() const { return now_ >= uneven_until_; }

 private:
  // How many slices or steps must be slow before the scheduler acts on it. A first slice includes connecting
  // and warming up, and a lost packet can delay any other.
  static constexpr Index kTimesToBeSure = 3;

  struct Run {
    Index worker = 0;
    double seconds = 0;
    double seconds_each_slice = 0;
  };
  struct Speed {
    double seconds = 0;
    double began_at = 0;
    bool fresh = false;
    Index slices = 0;  // That it has finished.
  };

  Speed& speed_of(Index worker);
  void compare_with_runs(double step_seconds);
  void age();

  double now_ = 0;
  double lowest_ = std::numeric_limits<double>::infinity();
  std::vector<Speed> workers_;
  Index runs_awaited_ = 0;
  double step_began_at_ = 0;
  bool step_has_runs_ = false;
  std::deque<double> seconds_with_runs_;  // Of the last few steps that had runs.
  std::vector<double> seconds_lost_;      // How much longer each of the latest steps without runs took.
  std::vector<Run> runs_;                 // In the order in which they ended.
  Index last_straggler_ = -1;             // Whose run ended last.
  Index steps_held_up_ = 0;               // By that worker, in a row.
  double uneven_until_ = 0;
  double even_until_ = 0;  // Until then, workers get runs even if one of them holds up the steps.
};

}  // namespace congru
