#include "launch/cluster/job_runner.h"

#include "base/error.h"
#include "job/this_host.h"
#include "launch/cluster/allocation.h"
#include "launch/cluster/join.h"
#include "models/kind.h"
#include "runtime/plans.h"

namespace congru {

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

std::optional<int> serve_unless_first(const Job& job, const RunFolder& folder, Signals& signals,
                                      Console& console) {
  // The first host reads all the data before it listens, so the others may wait long.
  constexpr double kWaitSeconds = 3600;
  const std::optional<Rank> rank = train_rank(job.cluster.launcher);
  if (!rank || rank->rank == 0) return std::nullopt;
  return run_agent({.address = std::filesystem::absolute(folder.root()),
                    .wait_seconds = kWaitSeconds,
                    .rank_command = job.cluster.rank_command},
                   signals, console);
}

WorkFolder::WorkFolder(const Path& out, const Path& name, Launcher launcher)
    : temporary_(is_url(out) || (out.empty() && launcher == Launcher::kLocal)
                     ? std::make_unique<TemporaryFolder>()
                     : nullptr),
      folder_(temporary_    ? temporary_->path()
              : out.empty() ? "runs" / name
                            : out) {
  if (is_url(out) && train_rank(launcher))
    throw UsageError(
        "where srun or mpirun starts congru on every host, they meet in --out; name a folder that they "
        "share");
  if (is_url(out)) uploads_.emplace(folder_, out);
  if (folder_.read_record())
    throw UsageError("{} holds a training run, whose logs this would write into; choose another --out",
                     folder_.root().string());
}

JobRunner::JobRunner(const Job& job, const RunFolder& folder, Signals& signals, Console& console)
    : folder_(folder), signals_(signals), console_(console) {
  check_open_files(job, this_host(DeviceChoice::kCpu));
  if (job.cluster.launcher == Launcher::kLocal)
    plan_devices_here(job, here_.emplace(this_host(job.cluster.device, job.cluster.tables.spill_folder)));
}

std::vector<Host> JobRunner::wait_for_agents(const ClusterSpec& cluster, const std::vector<Host>& hosts) {
  signals_.defer();
  if (!cluster_) cluster_.emplace(cluster, hosts, folder_, signals_, console_);
  return cluster_->wait_for_agents();
}

Plan JobRunner::place(Job& job, const ModelInfo& model_info, const Settings& settings) {
  Plan plan;
  if (here_) {
    plan = plan_here(job, model_info, *here_);
    job.cluster.threads = plan.tasks.front().threads;
  } else {
    check_described_hosts(job, model_info);
    std::vector<Host> found = wait_for_agents(job.cluster, job.hosts);
    // Where the hosts are not described, they decide the job's defaults, such as one worker a host.
    if (job.hosts.empty()) job = resolve_job(settings, Files::kMustExist, found);
    for (Host& host : job.hosts) host.only_named = !settings.has("hosts");
    plan = plan_on_found_hosts(job, model_info, std::move(found));
    if (job.hosts.front().only_named) job.hosts = plan.hosts;
  }
  check_open_files(job, this_host(DeviceChoice::kCpu));
  for (const Host& host : plan.hosts) check_open_files(job, host);
  job.cluster.replicas = plan.replicas;
  return plan;
}

Address JobRunner::open(const RunSpec& run) {
  signals_.defer();
  return in_process(run) ? Address{} : cluster_for(run.job, run.plan).address();
}

Cluster& JobRunner::cluster_for(const Job& job, const Plan& plan) {
  if (here_) wait_for_agents(job.cluster, plan.hosts);
  return *cluster_;
}

Outcome JobRunner::run(const RunSpec& run, Observer& observer) {
  return in_process(run) ? train_in_process(run, observer, signals_) : cluster_->run(run, observer);
}

}  // namespace congru
