#include "scheduler/worker_speeds.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace congru {
namespace {

// The slower way to share out a step is tried again when the trial would waste only this share of the time.
constexpr double kShareWasted = 0.05;
constexpr double kWeightOfLatest = 0.25;  // In a moving average.

}  // namespace

void WorkerSpeeds::finished(Index worker) {
  // One late slice should not pass for a slow worker, so the figure rises slowly and falls at once.
  Speed& speed = speed_of(worker);
  ++speed.slices;
  const double taken = now_ - speed.began_at;
  speed.seconds =
      speed.seconds == 0 ? taken : std::min(taken, std::lerp(speed.seconds, taken, kWeightOfLatest));
  speed.fresh = true;
  if (speed.seconds > 0) lowest_ = std::min(lowest_, speed.seconds);
}

void WorkerSpeeds::runs_began(Index workers) {
  runs_awaited_ = workers;
  step_has_runs_ = true;
  runs_.clear();
}

void WorkerSpeeds::run_ended(Index worker, Index slices) {
  constexpr double kSlow = 1.5;
  if (runs_awaited_ == 0) return;
  const double seconds = now_ - step_began_at_;
  const Run last = runs_.emplace_back(Run{worker, seconds, seconds / static_cast<double>(slices)});
  if (--runs_awaited_ > 0) return;
  const Run& typical = runs_[(runs_.size() - 1) / 2];
  const bool straggles =
      last.seconds > kSlow * typical.seconds && last.seconds_each_slice > kSlow * typical.seconds_each_slice;
  steps_held_up_ = !straggles ? 0 : worker == last_straggler_ ? steps_held_up_ + 1 : 1;
  last_straggler_ = worker;
  if (steps_held_up_ >= kTimesToBeSure && now_ >= even_until_)
    uneven_until_ = now_ + (last.seconds - typical.seconds) / kShareWasted;
}

void WorkerSpeeds::step_ended() {
  const double seconds = now_ - step_began_at_;
  if (std::exchange(step_has_runs_, false)) {
    // One quick step should not make runs look better than they are, so the figure falls slowly.
    seconds_with_runs_ = std::max(seconds, std::lerp(seconds_with_runs_, seconds, kWeightOfLatest));
  } else if (step_began_at_ < uneven_until_) {
    // Without runs each slice is pushed by itself, which on a slow network costs more than the wait did.
    slower_steps_ = seconds > seconds_with_runs_ ? slower_steps_ + 1 : 0;
    if (slower_steps_ >= kTimesToBeSure) {
      uneven_until_ = 0;
      even_until_ = now_ + (seconds - seconds_with_runs_) / kShareWasted;
    }
  }
  age();
}

// A worker that got nothing seems a little faster, so that it is tried again some time.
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
