#pragma once

#include <string>

#include "launch/run/run_folder.h"
#include "scheduler/observer.h"

namespace congru {

// Keeps metrics.jsonl and tasks.json, which scripts read while the run goes on.
class Metrics {
 public:
  Metrics(const RunFolder& folder, Address of_scheduler);

  void list_tasks(const std::vector<RunningTask>& running) const;
  void resume(Index step);
  void rollback(Index step);
  void step(const StepReport& report);
  void evaluation(const std::string& json);
  void lost(TaskId task);

 private:
  Address of_scheduler_;
  Path tasks_;
  File file_;
};

}  // namespace congru
