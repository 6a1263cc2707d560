#pragma once

#include "runtime/reports/progress.h"
#include "runtime/reports/run_logs.h"
#include "runtime/reports/slow_ranks.h"
#include "runtime/reports/trace.h"

namespace congru {

// Passes what happens in a user's program on to the console and, if it has them, a run folder and a trace.
class ProgramReporter final : public Observer {
 public:
  // Without `shows_progress`, the console gets only what the user must not miss.
  ProgramReporter(Console& console, bool shows_progress)
      : console_(console), shows_progress_(shows_progress) {
    progress_.show_fullness();
  }

  // It must outlive this.
  void list_tasks_in(const RunFolder& folder, Address of_scheduler);
  void keep_logs_in(const RunFolder& folder) { logs_.emplace(folder); }
  void trace_to(const Path& path) { trace_.emplace(path, console_); }
  void close_files();

  void tasks_changed(const std::vector<RunningTask>& tasks) override;
  void began(Activity activity, Index step) override;
  void reported(TaskId task, const Timeline& timeline) override;
  void stepped(const StepReport& report) override;
  void lost(TaskId task) override;
  void rolled_back(Index step) override;
  void printed(const Printed& printed) override;
  void declared(const ModelInfo& model_info) override;
  void resumed(Index step) override;
  void loop_began(Index last_step) override { progress_.begin(last_step); }
  void loop_ended(Index step, const std::vector<TableSize>& tables) override;
  void scored(Index step, const NamedNumbers& figures) override;
  void saved(const SaveReport& report) override;
  void noted(const std::string& line) override { console_.say(line); }

 private:
  std::string words_for(const std::vector<TableSize>& tables) const;
  void log_tables(Index step, const std::vector<TableSize>& tables);

  Console& console_;
  bool shows_progress_;
  Progress progress_{console_};
  SlowRanks slow_ranks_;
  const RunFolder* folder_ = nullptr;
  Address of_scheduler_;
  std::optional<RunLogs> logs_;
  std::optional<Trace> trace_;
  std::vector<std::string> names_;  // By parameter.
  bool has_stepped_ = false;        // Since the ranks declared.
  bool has_warned_of_room_ = false;
  std::optional<Stopwatch> since_tables_;
  std::optional<Stopwatch> since_checkpoint_;
};

}  // namespace congru
