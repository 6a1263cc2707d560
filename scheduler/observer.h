#pragma once

#include <map>
#include <string>
#include <vector>

#include "comm/control.h"
#include "comm/slice.h"

namespace congru {

struct StepReport {
  Index step = 0;
  Score score;
  double norm = 0;     // Before clipping. With staleness, the mean over the slices.
  double seconds = 0;  // Since the step before.
  double compute_seconds = 0;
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
  virtual void stepped(const StepReport& /*report*/) {}
  virtual void evaluating(Split /*split*/, Index /*slices_done*/, Index /*slices*/) {}
  virtual void evaluated(Index /*step*/, Split /*split*/, const Score& /*score*/) {}
  virtual void saving(Index /*step*/) {}
  // The run is over, and the weights after `step` are its model.
  virtual void finished(Index /*step*/, const std::map<Split, Score>& /*scores*/) {}
  virtual void lost(TaskId /*task*/) {}
  virtual void rolled_back(Index /*step*/) {}
  // A line for a person.
  virtual void noted(const std::string& /*line*/) {}
};

}  // namespace congru
