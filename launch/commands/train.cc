#include <algorithm>

#include "launch/commands/commands.h"
#include "launch/job/job_file.h"
#include "launch/job/suggestion.h"
#include "launch/run/clusters.h"
#include "launch/run/local_plan.h"
#include "launch/run/metrics.h"
#include "launch/run/preparation.h"
#include "launch/run/progress.h"
#include "launch/run/signals.h"
#include "launch/this_host.h"
#include "ops/error.h"

namespace congru {
namespace {

class Reporter final : public Observer {
 public:
  Reporter(Metrics& metrics, Progress& progress) : metrics_(metrics), progress_(progress) {}

  void gathered(const Membership& membership) override { metrics_.list_tasks(membership); }
  void stepped(const StepReport& report) override {
    metrics_.step(report);
    progress_.step(report);
  }
  void evaluating(Split split, Index slices_done, Index slices) override {
    progress_.evaluating(split, slices_done, slices);
  }
  void evaluated(Index step, Split split, const Score& score) override {
    metrics_.evaluation(step, split, score);
    progress_.evaluation(step, split, score);
  }
  void saving(Index step) override { progress_.saving(step); }
  void lost(TaskId task) override { metrics_.lost(task); }

 private:
  Metrics& metrics_;
  Progress& progress_;
};

Path default_folder(Path first_file) {
  if (first_file.extension() == ".gz") first_file.replace_extension();
  return "runs" / first_file.stem();
}

void print_results(const Checkpoint& checkpoint, const RunFolder& folder) {
  for (const auto& [split, score] : checkpoint.evaluations) {
    print_result(fmt::format("{} {}", name_of(split), describe_score(score)));
  }
  print_result(
      fmt::format("the model after {} is {}", counted(checkpoint.step, "step"), folder.model().string()));
}

}  // namespace

bool is_job_file(const Path& path) { return ascii_lowercase(path.extension().string()) == ".toml"; }

Settings settings_from(const Arguments& files, const Settings& overrides, Settings settled) {
  if (std::ranges::none_of(files, is_job_file)) {
    settled.add(overrides);
    return suggest_job(files, settled).settings;
  }
  if (const auto text = std::ranges::find_if_not(files, is_job_file); text != files.end()) {
    const bool assignment = text->find('=') != std::string::npos;
    throw UsageError("{0} is not a job file like the others; use --set {1}{0}", *text,
                     assignment ? "" : "data.train=");
  }
  Settings settings;
  for (const std::string& file : files) settings.add_file(file);
  settings.add(overrides);
  return settings;
}

int train_command(const Arguments& files, const Settings& overrides, const Path& out) {
  Signals signals;
  Console console;
  if (files.front().find(".toml.") != std::string::npos && !is_job_file(files.front())) {
    console.warn(files.front() + " is read as text to train on; a job file's name must end in .toml");
  }
  const RunFolder folder(out.empty() ? default_folder(files.front()) : out);
  const std::optional<RunRecord> earlier = folder.read_record();
  const Settings settings =
      settings_from(files, overrides, earlier ? settled_by(earlier->settings()) : Settings{});
  const Job job = resolve_job(settings);
  const Host here = this_host(job.cluster.device);
  plan_devices_here(job, here);  // So that a wrong device is refused before a long scan.

  FolderClaim claim(folder);
  if (!claim.locked())
    console.warn("this file system has no locks; make sure that no other run uses this folder");
  const RunSpec run = prepare_run(job, settings, here, folder, claim, console);

  Metrics metrics(folder);
  if (run.resumed) {
    console.say(fmt::format("resuming {} after step {}", folder.root().string(), run.resumed->step));
    metrics.resume(run.resumed->step);
  }
  Progress progress(console, Timetable(run.job.train, run.blueprint));
  Reporter reporter(metrics, progress);
  signals.defer();
  const auto stop_requested = [&] { return signals.received() != 0; };
  const Outcome outcome = run.job.cluster.servers == 0
                              ? run_in_process(run, reporter, stop_requested)
                              : run_local_cluster(run, reporter, stop_requested, folder.logs());
  if (!outcome.finished) {
    console.say(fmt::format("stopped after step {}; the same command resumes from there",
                            outcome.checkpoint ? outcome.checkpoint->step : 0));
    return 128 + signals.received();
  }
  console.show_status("");
  print_results(outcome.checkpoint.value(), folder);
  return 0;
}

}  // namespace congru
