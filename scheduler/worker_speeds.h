#pragma once

#include <limits>
#include <vector>

#include "base/index.h"

namespace congru {

// How long each worker has lately taken over a training slice, the wire included.
class WorkerSpeeds {
 public:
  void tick(double now) { now_ = now; }
  void began(Index worker) { speed_of(worker).began_at = now_; }
  void finished(Index worker);
  void forget(Index worker) { speed_of(worker) = {}; }
  // After each step. A worker that got nothing seems a little faster, so that it is tried again some time.
  void age();

  // 0 for one that is not known yet.
  double seconds(Index worker) const { return worker < std::ssize(workers_) ? workers_[worker].seconds : 0; }
  // At most the time of the fastest worker that is known.
  double lowest_seconds() const { return lowest_; }

  // A step in equal runs waits for its slowest worker.
  void runs_began(Index workers);
  void cancel_runs() { runs_awaited_ = 0; }
  void run_ended(Index worker, Index slices);
  // False for a while after one worker has held up two such steps in a row.
  bool are_even() const { return now_ >= uneven_until_; }

 private:
  struct Run {
    Index worker = 0;
    double seconds = 0;
    double seconds_each_slice = 0;
  };
  struct Speed {
    double seconds = 0;
    double began_at = 0;
    bool fresh = false;
    bool warm = false;  // It has finished a slice.
  };

  Speed& speed_of(Index worker);

  double now_ = 0;
  double lowest_ = std::numeric_limits<double>::infinity();
  std::vector<Speed> workers_;
  Index runs_awaited_ = 0;
  double runs_began_at_ = 0;
  std::vector<Run> runs_;  // In the order in which they ended.
  Index last_straggler_ = -1;
  double uneven_until_ = 0;
};

}  // namespace congru
