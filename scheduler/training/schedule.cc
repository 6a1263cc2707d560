#include "scheduler/training/schedule.h"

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
  const Index full_epochs = train_.decay_after < 0
                                ? std::max<Index>(1, epoch(last_step_) + train_.decay_after)
                                : train_.decay_after;
  const Index decays = std::max<Index>(0, epoch(step) - full_epochs);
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

Index Schedule::next_evaluation(Index step) const {
  return valid_slices_ > 0 ? std::min(last_step_, round_up(step + 1, steps_per_epoch_)) : last_step_;
}

}  // namespace congru
