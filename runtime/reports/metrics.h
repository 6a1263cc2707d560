#pragma once

#include <string>

#include "runtime/run_folder.h"
#include "scheduler/observer.h"

namespace congru {

// Writes tasks.json.
void list_tasks(const RunFolder& folder, const Address& of_scheduler,
                const std::vector<RunningTask>& running);

// Keeps metrics.jsonl, which scripts read while the run goes on.
class Metrics {
 public:
  explicit Metrics(const RunFolder& folder);

  void resume(Index step);
  void rollback(Index step);
  void step(const StepReport& report);
  void evaluation(const std::string& json);
  void lost(TaskId task);
  void save(const SaveReport& report);
  // Of a user's program.
  void program_step(const StepReport& report);
  void program_evaluation(Index step, const NamedNumbers& figures);
  void table(Index step, const std::string& name, const TableSize& size);
  void close() { file_.close(); }

 private:
  File file_;
};

}  // namespace congru
