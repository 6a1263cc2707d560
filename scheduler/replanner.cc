#include "scheduler/replanner.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/placement/replan.h"

namespace congru {

Replanner::Replanner(const RunSpec& run, const HostRegistry& registry, Observer& observer)
    : run_(run), registry_(registry), observer_(observer), plan_(run.plan), cluster_(run.job.cluster) {}

Index Replanner::workers_with_hosts() const {
  return std::ranges::count_if(plan_.tasks, [&](const PlacedTask& task) {
    return task.id.role == RoleKind::kWorker && has_host(task);
  });
}

void Replanner::adopt(Plan plan) {
  plan_ = std::move(plan);
  cluster_.workers = count_tasks(plan_, RoleKind::kWorker);
  cluster_.servers = count_tasks(plan_, RoleKind::kServer);
}

void Replanner::add_workers_on(const Host& newcomer) {
  const Index each = divide_up(run_.job.cluster.workers, std::ssize(run_.plan.hosts));
  std::string why_idle = cluster_.servers == 0
                             ? "a job without servers has one worker; resume it with --servers 1"
                             : "the job already has as many workers as train.slices can keep busy";
  Index added = 0;
  for (; added < each && workers_with_hosts() < most_useful_workers(run_.job); ++added) {
    Verdict verdict = add_worker(run_.job, run_.model_info, plan_, {newcomer});
    if (!verdict.plan) {
      why_idle = verdict.problems.front().message;
      break;
    }
    adopt(std::move(*verdict.plan));
  }
  observer_.noted(added > 0 ? fmt::format("host {} gets {}", newcomer.name, counted(added, "worker"))
                            : fmt::format("host {} stands by: {}", newcomer.name, why_idle));
}

Verdict Replanner::with_declared(Verdict verdict) const {
  if (!verdict.plan || !declared_) return verdict;
  return with_parameters({.train = declared_->train, .cluster = cluster_}, declared_->model_info,
                         std::move(*verdict.plan));
}

std::optional<Problem> Replanner::declare(const Declare& declare) {
  declared_ = declare;
  Verdict verdict = with_declared({plan_});
  if (!verdict.plan) return verdict.problems.front();
  adopt(std::move(*verdict.plan));
  return std::nullopt;
}

std::optional<Verdict> Replanner::replan_training(const std::vector<Host>& hosts) {
  const bool shards_have_hosts = std::ranges::all_of(
      plan_.tasks, [&](const PlacedTask& task) { return !holds_shard(cluster_, task.id) || has_host(task); });
  if (!shards_have_hosts) return replan(run_.job, run_.model_info, run_.plan, hosts);
  for (const Host& host : hosts) {
    if (std::ranges::find(plan_.hosts, host.name, &Host::name) == plan_.hosts.end()) add_workers_on(host);
  }
  if (workers_with_hosts() > 0) return std::nullopt;
  return add_worker(run_.job, run_.model_info, plan_, hosts);
}

std::optional<Verdict> Replanner::replan_program(const std::vector<Host>& hosts) const {
  if (std::ranges::all_of(plan_.tasks, [&](const PlacedTask& task) { return has_host(task); }))
    return std::nullopt;
  Verdict verdict = with_declared(relocate(run_.job, run_.model_info, plan_, hosts));
  return verdict.plan ? verdict : with_declared(replan(run_.job, run_.model_info, run_.plan, hosts));
}

void Replanner::wait_for_new_pods(double now) {
  const auto is_missed = [&](const PlacedTask& task) {
    return !has_host(task) && (run_.program_folder || holds_shard(cluster_, task.id));
  };
  if (workers_with_hosts() > 0 && std::ranges::none_of(plan_.tasks, is_missed))
    return lacking_hosts_since_.reset();
  if (!lacking_hosts_since_) lacking_hosts_since_ = now;
}

void Replanner::review(double now) {
  if (cluster_.launcher == Launcher::kKubernetes) return wait_for_new_pods(now);
  const std::vector<Host> hosts = registry_.hosts();
  std::optional<Verdict> changed = run_.program_folder ? replan_program(hosts) : replan_training(hosts);
  if (!changed) return lacking_hosts_since_.reset();
  Verdict& verdict = *changed;
  if (verdict.plan) {
    adopt(std::move(*verdict.plan));
    lacking_hosts_since_.reset();
    return observer_.noted(
        fmt::format("going on with {} and {} on {}", counted(workers_with_hosts(), "worker"),
                    counted(cluster_.servers, "server"), counted(std::ssize(hosts), "host")));
  }
  problems_ = std::move(verdict.problems);
  if (!lacking_hosts_since_) lacking_hosts_since_ = now;
}

void Replanner::check_deadline(double now) const {
  if (!lacking_hosts_since_ || now - *lacking_hosts_since_ < cluster_.start_seconds) return;
  if (cluster_.launcher == Launcher::kKubernetes)
    throw Error("a lost pod was not replaced within {} (cluster.start_seconds); see `kubectl describe pods`",
                in_seconds(cluster_.start_seconds));
  throw Error("no host came back within {} (cluster.start_seconds), and on those that are left {}",
              in_seconds(cluster_.start_seconds), describe(problems_));
}

}  // namespace congru
