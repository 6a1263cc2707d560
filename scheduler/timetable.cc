#include "scheduler/timetable.h"

#include <algorithm>
#include <cmath>

namespace congru {

Timetable::Timetable(const TrainSpec& train, const Blueprint& blueprint)
    : train_(train),
      steps_per_epoch_(blueprint.steps_per_epoch),
      valid_slices_(blueprint.valid_slices),
      test_slices_(blueprint.test_slices),
      last_step_(train.steps.value_or(train.epochs * blueprint.steps_per_epoch)) {}

double Timetable::rate(Index step) const {
  const Index decays = std::max<Index>(0, epoch(step) - train_.decay_after);
  const double warmth =
      step < train_.warmup ? static_cast<double>(step) / static_cast<double>(train_.warmup) : 1;
  return train_.rate * std::pow(train_.decay, static_cast<double>(decays)) * warmth;
}

Index Timetable::slices(Split split) const {
  if (split == Split::kTrain) return train_.slices;
  return split == Split::kValid ? valid_slices_ : test_slices_;
}

std::vector<Split> Timetable::evaluations(Index step, bool ends_early) const {
  const bool last = ends_early || step == last_step_;
  std::vector<Split> splits;
  if (valid_slices_ > 0 && (last || ends_epoch(step))) splits.push_back(Split::kValid);
  if (test_slices_ > 0 && last) splits.push_back(Split::kTest);
  return splits;
}

bool Timetable::checkpoint_due(Index step, double seconds_since_last) const {
  if (step == last_step_) return true;
  return step > 0 && (seconds_since_last >= train_.checkpoint_seconds ||
                      (train_.checkpoint_steps && step % *train_.checkpoint_steps == 0));
}

Index Timetable::next_pause(Index step) const {
  Index pause = last_step_;
  if (valid_slices_ > 0) pause = std::min(pause, round_up(step + 1, steps_per_epoch_));
  if (train_.checkpoint_steps) pause = std::min(pause, round_up(step + 1, *train_.checkpoint_steps));
  return pause;
}

}  // namespace congru
