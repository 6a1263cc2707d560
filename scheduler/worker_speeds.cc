#include "scheduler/worker_speeds.h"

#include <algorithm>
#include <utility>

namespace congru {

void WorkerSpeeds::finished(Index worker) {
  // One late slice should not pass for a slow worker, so the figure rises slowly and falls at once.
  constexpr double kRise = 0.25;
  Speed& speed = speed_of(worker);
  const double taken = now_ - speed.began_at;
  speed.seconds =
      speed.seconds == 0 || taken < speed.seconds ? taken : speed.seconds + kRise * (taken - speed.seconds);
  speed.fresh = true;
  if (speed.seconds > 0) lowest_ = std::min(lowest_, speed.seconds);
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
