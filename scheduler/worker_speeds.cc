#include "scheduler/worker_speeds.h"

#include <algorithm>
#include <utility>

namespace congru {

void WorkerSpeeds::finished(Index worker) {
  // One late slice should not pass for a slow worker, so the figure rises slowly and falls at once.
  constexpr double kRise = 0.25;
  Speed& speed = speed_of(worker);
  // A worker's first slice includes connecting and warming up, so it says nothing about the later ones.
  if (!std::exchange(speed.warm, true)) return;
  const double taken = now_ - speed.began_at;
  speed.seconds =
      speed.seconds == 0 || taken < speed.seconds ? taken : speed.seconds + kRise * (taken - speed.seconds);
  speed.fresh = true;
  if (speed.seconds > 0) lowest_ = std::min(lowest_, speed.seconds);
}

void WorkerSpeeds::runs_began(Index workers) {
  runs_awaited_ = workers;
  runs_began_at_ = now_;
  runs_.clear();
}

void WorkerSpeeds::run_ended(Index worker, Index slices) {
  constexpr double kSlow = 1.5;
  // Equal runs are tried again when they would have wasted only this share of the time.
  constexpr double kShareWasted = 0.05;
  if (runs_awaited_ == 0) return;
  const double seconds = now_ - runs_began_at_;
  const Run last = runs_.emplace_back(Run{worker, seconds, seconds / static_cast<double>(slices)});
  if (--runs_awaited_ > 0) return;
  const Run& typical = runs_[(runs_.size() - 1) / 2];
  const bool straggles =
      last.seconds > kSlow * typical.seconds && last.seconds_each_slice > kSlow * typical.seconds_each_slice;
  if (straggles && worker == last_straggler_)
    uneven_until_ = now_ + (last.seconds - typical.seconds) / kShareWasted;
  last_straggler_ = straggles ? worker : -1;
}

void WorkerSpeeds::age() {
  constexpr double kFading = 0.97;
  lowest_ = std::numeric_limits<double>::infinity();
  for (Speed& speed : workers_) {
    if (!std::exchange(speed.fresh, false)) speed.seconds *= kFading;
    if (speed.seconds > 0) lowest_ = std::min(lowest_, speed.seconds);
  }
}

WorkerSpeeds::Speed& WorkerSpeeds::speed_of(Index worker) {
  if (worker >= std::ssize(workers_)) workers_.resize(worker + 1);
  return workers_[worker];
}

}  // namespace congru
