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
                             : "there are workers for all of train.slices";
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

void Replanner::review(double now) {
  const std::vector<Host> hosts = registry_.hosts();
  const bool shards_have_hosts = std::ranges::all_of(
      plan_.tasks, [&](const PlacedTask& task) { return !holds_shard(cluster_, task.id) || has_host(task); });
  if (shards_have_hosts) {
    for (const Host& host : hosts) {
      if (std::ranges::find(plan_.hosts, host.name, &Host::name) == plan_.hosts.end()) add_workers_on(host);
    }
    if (workers_with_hosts() > 0) return lacking_hosts_since_.reset();
  }
  Verdict verdict = shards_have_hosts ? add_worker(run_.job, run_.model_info, plan_, hosts)
                                      : replan(run_.job, run_.model_info, run_.plan, hosts);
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
  throw Error("no host came back within {} seconds (cluster.start_seconds), and on those that are left {}",
              cluster_.start_seconds, describe(problems_));
}

}  // namespace congru
