#pragma once

#include <string>

#include "base/console.h"
#include "comm/role.h"
#include "scheduler/observer.h"
#include "scheduler/training/schedule.h"

namespace congru {

// Shows a person how a run is going: a bar on a terminal, and a plain line now and then elsewhere.
class Progress {
 public:
  Progress(Console& console, const Schedule& schedule) : console_(console), schedule_(schedule) {}

  void step(const StepReport& report);
  void evaluating(Split split, Index slices_done, Index slices);
  void evaluation(Index step, Split split, const std::string& scores);
  void saving(Index step);

 private:
  std::string figures(Index step) const;

  Console& console_;
  Schedule schedule_;
  // Exponentially decaying sums over the steps.
  double steps_ = 0;
  double loss_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
  Stopwatch since_paused_;
  Stopwatch since_drawn_;
  Stopwatch since_logged_;
};

}  // namespace congru
