#pragma once

#include <map>
#include <string>
#include <vector>

#include "comm/messages/control.h"
#include "comm/messages/program_messages.h"
#include "comm/messages/timeline.h"
#include "job/slice.h"

namespace congru {

// Where a step's time went, for the average worker. In the rest of it, that one waited for slower workers and
// for the scheduler.
struct StepParts {
  double compute_seconds = 0;
  double update_seconds = 0;  // The shards' sums, norm and optimizer.
  double wire_seconds = 0;    // Weights and gradients on their way, where computing did not hide it.

  double total() const { return compute_seconds + update_seconds + wire_seconds; }
  void operator+=(const StepParts& more) {
    compute_seconds += more.compute_seconds;
    update_seconds += more.update_seconds;
    wire_seconds += more.wire_seconds;
  }
};

struct StepReport {
  Index step = 0;
  Score score;
  double norm = 0;             // Before clipping. With staleness, the mean over the slices.
  double seconds = 0;          // Since the step before.
  double compute_seconds = 0;  // Of the busiest worker and the busiest shard.
  StepParts parts;
  Index bytes = 0;                   // That all workers sent and received.
  std::vector<double> pull_seconds;  // By worker. See SliceCost.
  double fullness = 0;               // See Fullness.
  // The rest is of a user's program.
  std::vector<double> slice_seconds;  // By worker: its mean time for a slice, or 0.
  NamedNumbers log;                   // The means over the slices.
  std::vector<TableSize> tables;      // Before the step.
};

struct SaveReport {
  Index step = 0;
  std::string folder;  // Of a user's program.
  bool is_checkpoint = true;
  std::string digest;
  bool is_delta = false;
  Index bytes = 0;
  double seconds = 0;
};

struct RunningTask {
  TaskId id;
  std::string host;
  Hello hello;
};

// Is told what happens in a run. Nothing that it does changes the run.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void tasks_changed(const std::vector<RunningTask>& /*tasks*/) {}
  // It lasts until the next one begins.
  virtual void began(Activity /*activity*/, Index /*step*/) {}
  virtual void reported(TaskId /*task*/, const Timeline& /*timeline*/) {}
  virtual void stepped(const StepReport& /*report*/) {}
  virtual void evaluating(Split /*split*/, Index /*slices_done*/, Index /*slices*/) {}
  virtual void evaluated(Index /*step*/, Split /*split*/, const Score& /*score*/) {}
  // The run is over, and the weights after `step` are its model.
  virtual void finished(Index /*step*/, const std::map<Split, Score>& /*scores*/) {}
  virtual void lost(TaskId /*task*/) {}
  virtual void rolled_back(Index /*step*/) {}
  virtual void printed(const Printed& /*printed*/) {}
  virtual void saved(const SaveReport& /*report*/) {}
  // Of a user's program, as are the next four.
  virtual void declared(const ModelInfo& /*model_info*/) {}
  virtual void resumed(Index /*step*/) {}
  virtual void loop_began(Index /*last_step*/) {}
  virtual void loop_ended(Index /*step*/, const std::vector<TableSize>& /*tables*/) {}
  virtual void scored(Index /*step*/, const NamedNumbers& /*figures*/) {}
  // A line for a person.
  virtual void noted(const std::string& /*line*/) {}
};

}  // namespace congru
