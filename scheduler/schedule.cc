#include "scheduler/schedule.h"

#include <algorithm>
#include <cmath>

namespace congru {

Schedule::Schedule(const TrainSpec& train, const ModelInfo& model_info)
    : train_(train),
      steps_per_epoch_(model_info.steps_per_epoch),
      valid_slices_(model_info.valid_slices),
      test_slices_(model_info.test_slices),
      last_step_(train.steps.value_or(train.epochs * model_info.steps_per_epoch)) {}

double Schedule::rate(Index step) const {
  const Index decays = std::max<Index>(0, epoch(step) - train_.decay_after);
  const double warmth =
      step < train_.warmup ? static_cast<double>(step) / static_cast<double>(train_.warmup) : 1;
  return train_.rate * std::pow(train_.decay, static_cast<double>(decays)) * warmth;
}

Index Schedule::slices(Split split) const {
  if (split == Split::kTrain) return train_.slices;
  return split == Split::kValid ? valid_slices_ : test_slices_;
}

std::vector<Split> Schedule::evaluations(Index step, bool ends_early) const {
  const bool last = ends_early || step == last_step_;
  std::vector<Split> splits;
  if (valid_slices_ > 0 && (last || ends_epoch(step))) splits.push_back(Split::kValid);
  if (test_slices_ > 0 && last) splits.push_back(Split::kTest);
  return splits;
}

bool Schedule::checkpoint_due(Index step, double seconds_since_last) const {
  if (step == last_step_) return true;
  return step > 0 && (seconds_since_last >= train_.checkpoint_seconds ||
                      (train_.checkpoint_steps && step % *train_.checkpoint_steps == 0));
}

Index Schedule::next_pause(Index step) const {
  Index pause = last_step_;
  if (valid_slices_ > 0) pause = std::min(pause, round_up(step + 1, steps_per_epoch_));
  if (train_.checkpoint_steps) pause = std::min(pause, round_up(step + 1, *train_.checkpoint_steps));
  return pause;
}

}  // namespace congru
