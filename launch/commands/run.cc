#include <unistd.h>

#include <sstream>

#include "base/error.h"
#include "launch/cluster/job_runner.h"
#include "launch/commands/commands.h"
#include "runtime/reports/metrics.h"

namespace congru {
namespace {

class ProgramReporter final : public Observer {
 public:
  ProgramReporter(const RunFolder& folder, Address of_scheduler, Console& console)
      : folder_(folder), of_scheduler_(std::move(of_scheduler)), console_(console) {}

  void tasks_changed(const std::vector<RunningTask>& tasks) override {
    list_tasks(folder_, of_scheduler_, tasks);
  }
  void printed(const Printed& printed) override {
    std::istringstream lines(printed.lines);
    for (std::string line; std::getline(lines, line);) {
      const std::string labelled = fmt::format("[{}] {}", printed.task.name(), line);
      printed.to_errors ? console_.say(labelled) : print_result(labelled);
    }
  }
  void rolled_back(Index step) override {
    console_.say(fmt::format("going back to the checkpoint of step {}", step));
  }
  void noted(const std::string& line) override { console_.say(line); }

 private:
  const RunFolder& folder_;
  Address of_scheduler_;
  Console& console_;
};

void check_program(const std::string& program) {
  std::istringstream folders(program.find('/') == std::string::npos ? environment("PATH") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const Path path = Path(folder) / program;
    if (::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path)) return;
  }
  throw UsageError("there is no program {}; name it by its path, as in congru run -- ./my-program", program);
}

int schedule_program(Job job, Settings settings, const RunFolder& folder, Signals& signals,
                     Console& console) {
  const FolderLock folder_lock(folder);
  JobRunner runner(job, folder, signals, console);
  const Arguments command = job.cluster.rank_command;
  Plan plan = runner.place(job, {}, settings);
  if (job.cluster.servers == 0) {
    settings.add_override("cluster.servers=1", "congru run");
    job.cluster.servers = 1;
    plan = runner.place(job, {}, settings);
  }
  job.cluster.rank_command = command;
  Cluster& cluster = runner.cluster_for(job, plan);
  ProgramReporter labeller(folder, cluster.address(), console);
  return status_after(cluster.run_program(job, plan, labeller));
}

}  // namespace

void check_cluster_of_program(const Job& job, const Settings& settings) {
  if (job.cluster.servers == 0 && settings.has("cluster.servers"))
    throw UsageError(
        "`congru run` needs a server; set --servers to 1 or more, or start your program without `congru run` "
        "to keep the parameters in its own process");
  if (job.cluster.weights_wire != Wire::kFp32)
    throw UsageError(
        "cluster.weights_wire rounds the weights that servers send, but your own program must pull their "
        "exact values; leave cluster.weights_wire out");
}

int run_command(const Arguments& files, const Settings& overrides, const Path& out, const Arguments& program,
                Signals& signals) {
  if (program.empty())
    throw UsageError(
        "put the program after two hyphens, as in: congru run --workers 2 -- ./my-program its-arguments");
  Console console;
  Settings settings = cluster_settings_from(files, overrides);
  Job job = job_in_allocation(settings);
  check_cluster_of_program(job, settings);
  if (job.cluster.launcher == Launcher::kLocal) check_program(program.front());
  job.cluster.rank_command = program;
  const WorkFolder folder(out, Path(program.front()).filename(), job.cluster.launcher);
  if (const std::optional<int> status = serve_unless_first(job, folder.get(), signals, console))
    return *status;
  try {
    return schedule_program(job, settings, folder.get(), signals, console);
  } catch (const Interrupted& interrupted) {
    return status_after(interrupted.signal);
  }
}

}  // namespace congru
