#include "runtime/reports/program_reporter.h"

#include <sstream>

namespace congru {
namespace {

constexpr double kNearlyFull = 0.9;
constexpr double kTableSeconds = 1;
constexpr double kCheckpointSeconds = 10;

std::vector<Figure> as_figures(const NamedNumbers& numbers) {
  std::vector<Figure> figures;
  for (const auto& [name, value] : numbers) figures.push_back({name, value});
  return figures;
}

// It starts the watch anew if it returns true.
bool is_due(std::optional<Stopwatch>& since, double seconds) {
  if (since && since->seconds() < seconds) return false;
  since.emplace();
  return true;
}

}  // namespace

void ProgramReporter::list_tasks_in(const RunFolder& folder, Address of_scheduler) {
  folder_ = &folder;
  of_scheduler_ = std::move(of_scheduler);
}

void ProgramReporter::close_files() {
  if (logs_) logs_->close(console_);
}

void ProgramReporter::tasks_changed(const std::vector<RunningTask>& tasks) {
  if (folder_ != nullptr) list_tasks(*folder_, of_scheduler_, tasks);
}

void ProgramReporter::began(Activity activity, Index step) {
  if (trace_) trace_->began(activity, step);
  if (shows_progress_ && activity == Activity::kSave) progress_.saving(step);
}

void ProgramReporter::reported(TaskId task, const Timeline& timeline) {
  if (trace_) trace_->add(task, timeline);
}

void ProgramReporter::stepped(const StepReport& report) {
  if (logs_) {
    if (!std::exchange(has_stepped_, true)) logs_->board.go_back_to(report.step - 1);
    logs_->metrics.program_step(report);
    std::vector<Figure> figures = as_figures(report.log);
    figures.insert(figures.end(), {{"norm", report.norm}, {"steps_per_second", 1 / report.seconds}});
    logs_->board.add(report.step, "train", figures);
    if (!report.tables.empty() && is_due(since_tables_, kTableSeconds))
      log_tables(report.step - 1, report.tables);
  }
  if (report.fullness >= kNearlyFull && !report.tables.empty() && !std::exchange(has_warned_of_room_, true))
    console_.warn(
        fmt::format("the servers are {:.0f}% full, and the run will stop if the tables outgrow them; see "
                    "cluster.table_memory and cluster.spill_folder",
                    100 * report.fullness));
  if (!shows_progress_) return;
  if (const std::optional<std::string> line = slow_ranks_.add(report.slice_seconds)) console_.say(*line);
  // Those of the last step are shown when the loop has ended.
  progress_.step(report,
                 [&] { return report.step == progress_.last_step() ? "" : words_for(report.tables); });
}

std::string ProgramReporter::words_for(const std::vector<TableSize>& tables) const {
  std::vector<std::string> items;
  for (const TableSize& table : tables) {
    items.push_back(fmt::format("{} {}", names_.at(table.table), counted(table.rows, "row")));
    if (table.evictions > 0) items.back() += fmt::format(" ({} evicted)", with_separators(table.evictions));
  }
  return items.empty() ? "" : listed(items);
}

void ProgramReporter::log_tables(Index step, const std::vector<TableSize>& tables) {
  for (const TableSize& table : tables) {
    const std::string& name = names_.at(table.table);
    logs_.value().metrics.table(step, name, table);
    logs_.value().board.add(
        step, "tables/" + name,
        {{"rows", static_cast<double>(table.rows)}, {"evictions", static_cast<double>(table.evictions)}});
  }
}

void ProgramReporter::lost(TaskId task) {
  if (logs_) logs_->metrics.lost(task);
}

void ProgramReporter::rolled_back(Index step) {
  if (logs_) logs_->rolled_back(step);
  console_.say(fmt::format("going back to the checkpoint of step {}", step));
}

void ProgramReporter::printed(const Printed& printed) {
  console_.show_status("");
  std::istringstream lines(printed.lines);
  for (std::string line; std::getline(lines, line);) {
    const std::string labelled = fmt::format("[{}] {}", printed.task.name(), line);
    printed.to_errors ? console_.say(labelled) : print_result(labelled);
  }
}

void ProgramReporter::declared(const ModelInfo& model_info) {
  has_stepped_ = false;
  if (!names_.empty()) return;
  std::vector<TableSize> fixed;
  for (const ParameterSpec& spec : model_info.parameters) {
    if (spec.by_rows() && !spec.any_id && !spec.has_fixed_shape)
      fixed.push_back({static_cast<ParameterId>(names_.size()), spec.rows()});
    names_.push_back(spec.name);
  }
  if (logs_) log_tables(0, fixed);
  if (shows_progress_ && !fixed.empty()) console_.say("tables: " + words_for(fixed));
}

void ProgramReporter::resumed(Index step) {
  if (logs_) logs_->metrics.resume(step);
}

void ProgramReporter::loop_ended(Index step, const std::vector<TableSize>& tables) {
  progress_.begin(0);
  console_.show_status("");
  if (logs_) log_tables(step, tables);
  if (shows_progress_ && !tables.empty()) console_.say(fmt::format("step {}: {}", step, words_for(tables)));
}

void ProgramReporter::scored(Index step, const NamedNumbers& figures) {
  if (figures.empty()) return;
  if (logs_) {
    logs_->metrics.program_evaluation(step, figures);
    logs_->board.add(step, "eval", as_figures(figures));
  }
  std::vector<std::string> items;
  for (const auto& [name, value] : figures) items.push_back(fmt::format("{} {:.6g}", name, value));
  if (shows_progress_) console_.say(fmt::format("step {}: evaluated, {}", step, listed(items)));
}

void ProgramReporter::saved(const SaveReport& report) {
  if (logs_) logs_->metrics.save(report);
  const bool is_news = !report.is_checkpoint || is_due(since_checkpoint_, kCheckpointSeconds) ||
                       report.step == progress_.last_step();
  if (shows_progress_ && is_news)
    console_.say(fmt::format("step {}: {} {}", report.step,
                             report.is_checkpoint ? "checkpoint in" : "saved to", report.folder));
}

}  // namespace congru
