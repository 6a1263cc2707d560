#include "base/error.h"
#include "launch/cluster/job_runner.h"
#include "launch/commands/commands.h"
#include "runtime/reports/reporter.h"

namespace congru {
namespace {

int lead(const Job& job, const Settings& settings, const RunFolder& folder, const Arguments& files,
         const Path& trace, Signals& signals, Console& console) {
  // The agents go before the folder is let go, which they may still write to.
  std::optional<FolderLock> folder_lock;
  JobRunner runner(job, folder, signals, console);
  if (!folder_lock.emplace(folder).locked())
    console.warn("this file system has no locks; make sure that no other run uses this folder");
  if (!trace.empty()) {
    Arguments inputs = job.data.all_files();
    inputs.insert(inputs.end(), files.begin(), files.end());
    inputs.push_back(job.model.init);
    Trace::check_path(trace, inputs);
    if (folder.owns(trace))
      throw UsageError("--trace {} would overwrite a file of the run; name a new one, such as trace.json",
                       trace.string());
  }
  const auto place_job = [&](Job& placed, const ModelInfo& model_info) {
    return runner.place(placed, model_info, settings);
  };
  PreparedRun prepared = prepare_run(job, settings, place_job, folder, *folder_lock, console);
  if (!trace.empty()) prepared.spec.reporting = Reporting::kMemoryAndSpans;

  Reporter reporter(prepared, folder, runner.open(prepared.spec), trace, console);
  const Outcome outcome = runner.run(prepared.spec, reporter);
  reporter.say_what_limited();
  if (outcome.signal != 0) {
    const Index saved = outcome.checkpoint ? outcome.checkpoint->step : 0;
    console.say(saved > 0 ? fmt::format("stopped after step {}; the same command resumes from there", saved)
                          : "stopped with no step saved; the same command starts from the beginning");
    return status_after(outcome.signal);
  }
  reporter.print_results();
  return 0;
}

}  // namespace

int train_command(const Arguments& files, const Settings& overrides, const Path& out, const Path& trace,
                  Signals& signals) {
  Console console;
  if (files.front().find(".toml.") != std::string::npos && !is_job_file(files.front())) {
    console.warn(files.front() + " is read as text to train on; a job file's name must end in .toml");
  }
  const RunFolder folder(out.empty() ? default_folder(files.front()) : out);
  const std::optional<RunRecord> earlier = folder.read_record();
  const Settings settled = earlier ? settled_by(earlier->settings()) : Settings{};
  if (!earlier) warn_of_a_table(files, overrides);
  Settings settings = settings_from(files, overrides, settled);
  if (const Setting* slices = settled.find("train.slices");
      slices != nullptr && !settings.has("train.slices"))
    settings.add(*slices);
  const Job job = job_in_allocation(settings);
  if (const std::optional<int> status = serve_unless_first(job, folder, signals, console)) return *status;
  try {
    return lead(job, settings, folder, files, trace, signals, console);
  } catch (const Interrupted& interrupted) {
    return status_after(interrupted.signal);
  }
}

}  // namespace congru
