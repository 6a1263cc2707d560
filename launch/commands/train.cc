#include "launch/cluster/allocation.h"
#include "launch/cluster/cluster.h"
#include "launch/commands/commands.h"
#include "launch/job/job_file.h"
#include "launch/run/metrics.h"
#include "launch/run/plans.h"
#include "launch/run/preparation.h"
#include "launch/run/progress.h"
#include "launch/run/signals.h"
#include "launch/this_host.h"
#include "ops/error.h"

namespace congru {
namespace {

class Reporter final : public Observer {
 public:
  Reporter(const Scorecard& scorecard, Metrics& metrics, Progress& progress, Console& console)
      : scorecard_(scorecard), metrics_(metrics), progress_(progress), console_(console) {}

  void tasks_changed(const std::vector<RunningTask>& tasks) override { metrics_.list_tasks(tasks); }
  void stepped(const StepReport& report) override {
    metrics_.step(report);
    progress_.step(report);
  }
  void evaluating(Split split, Index slices_done, Index slices) override {
    progress_.evaluating(split, slices_done, slices);
  }
  void evaluated(Index step, Split split, const Score& score) override {
    metrics_.evaluation(scorecard_.json(step, split, score));
    progress_.evaluation(step, split, scorecard_.line(score));
  }
  void finished(Index step, const std::map<Split, Score>& scores) override {
    model_step_ = step;
    scores_ = scores;
  }
  void saving(Index step) override { progress_.saving(step); }
  void lost(TaskId task) override { metrics_.lost(task); }
  void rolled_back(Index step) override {
    metrics_.rollback(step);
    console_.say(step == 0 ? "going back to the start"
                           : fmt::format("going back to the checkpoint of step {}", step));
  }
  void noted(const std::string& line) override { console_.say(line); }

  void print_results(const RunFolder& folder) const {
    console_.show_status("");
    for (const auto& [split, score] : scores_)
      print_result(fmt::format("{} {}", name_of(split), scorecard_.line(score)));
    print_result(
        fmt::format("the model after {} is {}", counted(model_step_, "step"), folder.model().string()));
  }

 private:
  const Scorecard& scorecard_;
  Metrics& metrics_;
  Progress& progress_;
  Console& console_;
  Index model_step_ = 0;
  std::map<Split, Score> scores_;
};

Job job_in_allocation(const Settings& settings) {
  Job job = resolve_job(settings);
  if (job.cluster.launcher == Launcher::kSsh && job.hosts.empty())
    throw UsageError("the ssh launcher needs hosts; describe them under [[hosts]], or give --hostfile FILE");
  if (job.cluster.launcher != Launcher::kSlurm) return job;
  const std::vector<Host> allocation = slurm_hosts();
  if (allocation.empty())
    throw UsageError("the slurm launcher needs an allocation; run this inside sbatch or salloc");
  return resolve_job(settings, Files::kMustExist, allocation);
}

// Where the hosts are not described, they decide the job's defaults, such as one worker a host.
Plan plan_on_agents(Job& job, const Blueprint& blueprint, const Settings& settings, Cluster& cluster) {
  std::vector<Host> found = cluster.gather();
  if (job.hosts.empty()) job = resolve_job(settings, Files::kMustExist, found);
  for (Host& host : job.hosts) host.only_named = !settings.has("hosts");
  Plan plan = plan_on_found_hosts(job, blueprint, std::move(found));
  if (job.hosts.front().only_named) job.hosts = plan.hosts;
  return plan;
}

int lead(const Job& job, const Settings& settings, const RunFolder& folder, Signals& signals,
         Console& console) {
  const bool local = job.cluster.launcher == Launcher::kLocal;
  const Host here = local ? this_host(job.cluster.device) : Host{};
  if (local) plan_devices_here(job, here);  // So that a wrong device is refused before a long scan.

  FolderClaim claim(folder);
  if (!claim.locked())
    console.warn("this file system has no locks; make sure that no other run uses this folder");
  std::optional<Cluster> cluster;
  const auto place_job = [&](Job& placed, const Blueprint& blueprint) {
    if (local) return plan_here(placed, blueprint, here);
    check_described_hosts(placed, blueprint);
    signals.defer();
    return plan_on_agents(placed, blueprint, settings,
                          cluster.emplace(placed.cluster, placed.hosts, folder, signals, console));
  };
  const PreparedRun prepared = prepare_run(job, settings, place_job, folder, claim, console);
  const RunSpec& run = prepared.spec;
  signals.defer();
  if (local && run.job.cluster.servers > 0)
    cluster.emplace(run.job.cluster, run.plan.hosts, folder, signals, console).gather();

  Metrics metrics(folder, cluster ? cluster->address() : Address{});
  if (run.resumed) {
    console.say(fmt::format("resuming {} after step {}", folder.root().string(), run.resumed->step));
    metrics.resume(run.resumed->step);
  }
  Progress progress(console, Timetable(run.job.train, run.blueprint));
  Reporter reporter(prepared.scorecard, metrics, progress, console);
  const Outcome outcome = cluster ? cluster->run(run, reporter) : run_in_process(run, reporter, signals);
  if (outcome.signal != 0) {
    console.say(fmt::format("stopped after step {}; the same command resumes from there",
                            outcome.checkpoint ? outcome.checkpoint->step : 0));
    return 128 + outcome.signal;
  }
  reporter.print_results(folder);
  return 0;
}

}  // namespace

int train_command(const Arguments& files, const Settings& overrides, const Path& out) {
  Signals signals;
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
  if (const std::optional<Rank> rank = train_rank(job.cluster.launcher); rank && rank->rank > 0) {
    // Rank 0 reads all the data before it listens.
    constexpr double kWaitSeconds = 3600;
    return run_agent({.address = std::filesystem::absolute(folder.root()), .wait_seconds = kWaitSeconds},
                     signals, console);
  }
  try {
    return lead(job, settings, folder, signals, console);
  } catch (const Interrupted& interrupted) {
    return 128 + interrupted.signal;
  }
}

}  // namespace congru
