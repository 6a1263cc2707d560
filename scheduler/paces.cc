#include "scheduler/paces.h"

#include <algorithm>
#include <utility>

namespace congru {

void Paces::finished(Index worker) {
  // One late slice should not pass for a slow worker, so the figure rises slowly and falls at once.
  constexpr double kRise = 0.25;
  Pace& pace = workers_[worker];
  const double taken = now_ - pace.began_at;
  pace.seconds =
      pace.seconds == 0 || taken < pace.seconds ? taken : pace.seconds + kRise * (taken - pace.seconds);
  pace.fresh = true;
  if (pace.seconds > 0) lowest_ = std::min(lowest_, pace.seconds);
}

void Paces::age() {
  constexpr double kFading = 0.97;
  lowest_ = std::numeric_limits<double>::infinity();
  for (auto& [worker, pace] : workers_) {
    if (!std::exchange(pace.fresh, false)) pace.seconds *= kFading;
    if (pace.seconds > 0) lowest_ = std::min(lowest_, pace.seconds);
  }
}

double Paces::seconds(Index worker) const {
  const auto found = workers_.find(worker);
  return found == workers_.end() ? 0 : found->second.seconds;
}

}  // namespace congru
