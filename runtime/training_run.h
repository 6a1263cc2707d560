#pragma once

#include "base/signals.h"
#include "scheduler/coordinator.h"

namespace congru {

struct Outcome {
  int signal = 0;  // The one that interrupted the run, or 0 if it is finished.
  std::optional<Checkpoint> checkpoint;
};

// Built-in training with one worker and no servers, on this thread.
Outcome train_in_process(const RunSpec& run, Observer& observer, const Signals& signals);

}  // namespace congru
