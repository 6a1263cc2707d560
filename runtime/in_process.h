#pragma once

#include "base/signals.h"
#include "scheduler/observer.h"
#include "scheduler/run_spec.h"

namespace congru {

struct Outcome {
  int signal = 0;  // The one that interrupted the run, or 0 if it is finished.
  std::optional<Checkpoint> checkpoint;
};

// The scheduler and its one worker on this thread, without sockets.
Outcome run_in_process(const RunSpec& run, Observer& observer, const Signals& signals);

}  // namespace congru
