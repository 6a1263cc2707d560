#include "scheduler/staffing.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/placement/replan.h"

namespace congru {

Staffing::Staffing(const RunSpec& run, const Roster& roster, Observer& observer)
    : run_(run), roster_(roster), observer_(observer), plan_(run.plan), cluster_(run.job.cluster) {}

Index Staffing::workers_with_hosts() const {
  return std::ranges::count_if(plan_.tasks, [&](const PlacedTask& task) {
    return task.id.role == RoleKind::kWorker && has_host(task);
  });
}

void Staffing::adopt(Plan plan) {
  plan_ = std::move(plan);
  cluster_.workers = count_tasks(plan_, RoleKind::kWorker);
  cluster_.servers = count_tasks(plan_, RoleKind::kServer);
}

void Staffing::employ(const Host& newcomer) {
  const Index each = divide_up(run_.job.cluster.workers, std::ssize(run_.plan.hosts));
  std::string why_idle = cluster_.servers == 0
                             ? "a job without servers has one worker; resume it with --servers 1"
                             : "there are workers for all of train.slices";
  Index added = 0;
  for (; added < each && workers_with_hosts() < most_useful_workers(run_.job); ++added) {
    Verdict verdict = add_worker(run_.job, run_.blueprint, plan_, {newcomer});
    if (!verdict.plan) {
      why_idle = verdict.problems.front().message;
      break;
    }
    adopt(std::move(*verdict.plan));
  }
  observer_.noted(added > 0 ? fmt::format("host {} gets {}", newcomer.name, counted(added, "worker"))
                            : fmt::format("host {} stands by: {}", newcomer.name, why_idle));
}

void Staffing::review(double now) {
  const std::vector<Host> hosts = roster_.hosts();
  const bool shards_have_hosts = std::ranges::all_of(
      plan_.tasks, [&](const PlacedTask& task) { return !holds_shard(cluster_, task.id) || has_host(task); });
  if (shards_have_hosts) {
    for (const Host& host : hosts) {
      if (std::ranges::find(plan_.hosts, host.name, &Host::name) == plan_.hosts.end()) employ(host);
    }
    if (workers_with_hosts() > 0) return stranded_since_.reset();
  }
  Verdict verdict = shards_have_hosts ? add_worker(run_.job, run_.blueprint, plan_, hosts)
                                      : replan(run_.job, run_.blueprint, run_.plan, hosts);
  if (verdict.plan) {
    adopt(std::move(*verdict.plan));
    stranded_since_.reset();
    return observer_.noted(
        fmt::format("going on with {} and {} on {}", counted(workers_with_hosts(), "worker"),
                    counted(cluster_.servers, "server"), counted(std::ssize(hosts), "host")));
  }
  problems_ = std::move(verdict.problems);
  if (!stranded_since_) stranded_since_ = now;
}

void Staffing::check_deadline(double now) const {
  if (!stranded_since_ || now - *stranded_since_ < cluster_.start_seconds) return;
  throw Error("no host came back within {} seconds (cluster.start_seconds), and on those that are left {}",
              cluster_.start_seconds, describe(problems_));
}

}  // namespace congru
