#pragma once

#include "runtime/preparation.h"
#include "runtime/reports/bottleneck.h"
#include "runtime/reports/progress.h"
#include "runtime/reports/run_logs.h"
#include "runtime/reports/trace.h"
#include "scheduler/training/schedule.h"

namespace congru {

// Passes what happens in training on to the console, the run folder and a trace.
class Reporter final : public Observer {
 public:
  // An empty `trace` means none.
  Reporter(const PreparedRun& prepared, const RunFolder& folder, Address of_scheduler, const Path& trace,
           Console& console);

  void tasks_changed(const std::vector<RunningTask>& tasks) override {
    list_tasks(folder_, of_scheduler_, tasks);
  }
  void began(Activity activity, Index step) override;
  void reported(TaskId task, const Timeline& timeline) override;
  void stepped(const StepReport& report) override;
  void evaluating(Split split, Index slices_done, Index slices) override {
    progress_.evaluating(split, slices_done, slices);
  }
  void evaluated(Index step, Split split, const Score& score) override;
  void finished(Index step, const std::map<Split, Score>& scores) override;
  void lost(TaskId task) override { logs_.metrics.lost(task); }
  void saved(const SaveReport& report) override { logs_.metrics.save(report); }
  void rolled_back(Index step) override;
  void noted(const std::string& line) override { console_.say(line); }

  // Once the run is finished or interrupted.
  void close_files() { logs_.close(console_); }
  void say_what_limited();
  void print_results() const;

 private:
  const PreparedRun& prepared_;
  Console& console_;
  const RunFolder& folder_;
  Address of_scheduler_;
  Schedule schedule_;
  RunLogs logs_;
  Progress progress_;
  std::optional<Trace> trace_;
  Stopwatch clock_;
  Bottleneck bottleneck_;
  Index model_step_ = 0;
  std::map<Split, Score> scores_;
};

}  // namespace congru
