#include "scheduler/worker_speeds.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace congru {
namespace {

// Of steps with runs and steps without, the slower kind is tried again now and then. Those trials may waste
// this share of the time.
constexpr double kShareWasted = 0.05;

}  // namespace

void WorkerSpeeds::finished(Index worker) {
  // One late slice should not pass for a slow worker, so the figure rises slowly and falls at once.
  constexpr double kRise = 0.25;
  Speed& speed = speed_of(worker);
  ++speed.slices;
  const double taken = now_ - speed.began_at;
  speed.seconds = speed.seconds == 0 ? taken : std::min(taken, std::lerp(speed.seconds, taken, kRise));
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

void WorkerSpeeds::cancel_runs() {
  runs_awaited_ = 0;
  step_has_runs_ = false;
}

void WorkerSpeeds::step_ended() {
  const double seconds = now_ - step_began_at_;
  if (std::exchange(step_has_runs_, false)) {
    seconds_with_runs_.push_back(seconds);
    if (std::ssize(seconds_with_runs_) > kTimesToBeSure) seconds_with_runs_.pop_front();
  } else if (step_began_at_ < uneven_until_ && !seconds_with_runs_.empty()) {
    compare_with_runs(seconds);
  }
  age();
}

// Without runs each slice is pushed by itself, which on a slow network costs more than waiting for a worker.
void WorkerSpeeds::compare_with_runs(double step_seconds) {
  const double lost = step_seconds - std::ranges::max(seconds_with_runs_);
  if (lost <= 0) return seconds_lost_.clear();
  seconds_lost_.push_back(lost);
  if (std::ssize(seconds_lost_) < kTimesToBeSure) return;
  uneven_until_ = 0;
  // The least of them, since any one step may have waited for something else.
  even_until_ = now_ + kTimesToBeSure * std::ranges::min(seconds_lost_) / kShareWasted;
  seconds_lost_.clear();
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
