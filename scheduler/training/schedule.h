#pragma once

#include <vector>

#include "job/job.h"
#include "job/model_info.h"
#include "job/slice.h"

namespace congru {

// What a job does at each step. Steps and epochs count from 1.
class Schedule {
 public:
  Schedule(const TrainSpec& train, const ModelInfo& model_info);

  Index last_step() const { return last_step_; }
  Index epoch(Index step) const { return divide_up(step, steps_per_epoch_); }
  double rate(Index step) const;
  Index slices(Split split) const;

  bool ends_epoch(Index step) const { return step > 0 && step % steps_per_epoch_ == 0; }
  // After `step`, which may be 0.
  std::vector<Split> evaluations(Index step, bool ends_early = false) const;
  // The first step after `step` at which one is due, or else the last.
  Index next_evaluation(Index step) const;

 private:
  TrainSpec train_;
  Index steps_per_epoch_;
  Index valid_slices_;
  Index test_slices_;
  Index last_step_;
};

}  // namespace congru
