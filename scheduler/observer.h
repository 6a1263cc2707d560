#pragma once

#include "comm/slice.h"
#include "scheduler/membership.h"

namespace congru {

struct StepReport {
  Index step = 0;
  Score score;
  double norm = 0;     // Before clipping.
  double seconds = 0;  // Since the step before.
  double compute_seconds = 0;
};

// Is told what happens in a run. Nothing that it does changes the run.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void gathered(const Membership& /*membership*/) {}
  virtual void stepped(const StepReport& /*report*/) {}
  virtual void evaluating(Split /*split*/, Index /*slices_done*/, Index /*slices*/) {}
  virtual void evaluated(Index /*step*/, Split /*split*/, const Score& /*score*/) {}
  virtual void saving(Index /*step*/) {}
  virtual void lost(TaskId /*task*/) {}
};

}  // namespace congru
