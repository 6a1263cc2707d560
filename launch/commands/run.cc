#include <unistd.h>

#include <sstream>

#include "base/error.h"
#include "launch/cluster/job_runner.h"
#include "launch/commands/commands.h"
#include "runtime/reports/program_reporter.h"

namespace congru {
namespace {

void check_program(const std::string& program) {
  std::istringstream folders(program.find('/') == std::string::npos ? environment("PATH") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const Path path = Path(folder) / program;
    if (::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path)) return;
  }
  throw UsageError("there is no program {}; name it by its path, as in congru run -- ./my-program", program);
}

int schedule_program(Job job, Settings settings, const WorkFolder& work_folder, const Path& trace,
                     Signals& signals, Console& console) {
  const RunFolder& folder = work_folder.get();
  const FolderLock folder_lock(folder);
  JobRunner runner(job, folder, signals, console);
  const Arguments command = job.cluster.rank_command;
  if (!trace.empty()) Trace::check_path(trace, command);
  Plan plan = runner.place(job, {}, settings);
  if (job.cluster.servers == 0) {
    settings.add_override("cluster.servers=1", "congru run");
    job.cluster.servers = 1;
    plan = runner.place(job, {}, settings);
  }
  job.cluster.rank_command = command;
  Cluster& cluster = runner.cluster_for(job, plan);
  ProgramReporter reporter(console, true);
  reporter.list_tasks_in(folder, cluster.address());
  if (!work_folder.is_temporary()) reporter.keep_logs_in(folder);
  if (!trace.empty()) reporter.trace_to(trace);
  const int signal =
      cluster.run_program(job, plan, trace.empty() ? Reporting::kNone : Reporting::kMemoryAndSpans, reporter);
  reporter.close_files();
  return status_after(signal);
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

int run_command(const Arguments& files, const Settings& overrides, const Path& out, const Path& trace,
                const Arguments& program, Signals& signals) {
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
    return schedule_program(job, settings, folder, trace, signals, console);
  } catch (const Interrupted& interrupted) {
    return status_after(interrupted.signal);
  }
}

}  // namespace congru
