#pragma once

#include <functional>

#include "launch/run/task.h"
#include "scheduler/scheduler.h"

// The loops that give the roles their messages and their time.

namespace congru {

struct Outcome {
  bool finished = false;  // Otherwise it was interrupted.
  std::optional<Checkpoint> checkpoint;
};

using StopRequested = std::function<bool()>;

// The scheduler and its one worker on this thread, without sockets.
Outcome run_in_process(const RunSpec& run, Observer& observer, const StopRequested& stop_requested,
                       const Task::Equip& equip = assigned_equipment);

// The scheduler here, and each worker and server in a process of its own. None of them outlives the call.
Outcome run_local_cluster(const RunSpec& run, Observer& observer, const StopRequested& stop_requested,
                          const Path& log_folder);

}  // namespace congru
