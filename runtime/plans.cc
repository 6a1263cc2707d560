#include "runtime/plans.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "models/kind.h"

namespace congru {
namespace {

Plan plan_on(const Job& job, const ModelInfo& model_info, std::vector<Host> hosts,
             std::string_view preface = {}) {
  Verdict verdict = place(job, model_info, std::move(hosts));
  if (!verdict.plan) throw PlacementError("{}{}", preface, describe(verdict.problems));
  return std::move(*verdict.plan);
}

void forget_memory(Host& host) {
  host.memory_bytes.reset();
  for (Gpu& gpu : host.gpus) gpu.memory_bytes = 0;
}

}  // namespace

void check_described_hosts(const Job& job, const ModelInfo& model_info) {
  if (!job.hosts.empty() && !job.hosts.front().only_named) plan_on(job, model_info, job.hosts);
}

Plan plan_on_found_hosts(const Job& job, const ModelInfo& model_info, std::vector<Host> found) {
  found.resize(job.hosts.size());
  return plan_on(job, model_info, std::move(found),
                 job.hosts.front().only_named
                     ? ""
                     : "the real hosts differ from their description, and on the real hosts ");
}

Plan plan_here(const Job& job, const ModelInfo& model_info, const Host& here) {
  if (job.hosts.empty()) return plan_on(job, model_info, {here});
  check_described_hosts(job, model_info);
  if (job.hosts.size() > 1) {
    throw UsageError(
        "the job has {}, but the local launcher starts tasks on this machine only; add --launcher ssh, or "
        "slurm, mpi or manual",
        counted(std::ssize(job.hosts), "host"));
  }
  Job local = job;
  local.hosts.clear();  // Without described hosts, the planner counts the scheduler's memory too.
  return plan_on(
      local, model_info, {as_found(job.hosts.front(), here)},
      fmt::format("this machine is not as host {} is described, and on it ", job.hosts.front().name));
}

Plan plan_devices_here(Job job, Host here) {
  job.rules.clear();
  job.cluster.tables = {};
  forget_memory(here);
  std::ranges::for_each(job.hosts, forget_memory);
  return plan_here(job, kind_of(job)->shapes(job, {}), here);
}

// The scheduler has a connection to each task and agent, a worker four files for each server, and a server a
// connection to each worker and, while it loads, each shard's file.
void check_open_files(const Job& job, const Host& host, Index checkpoint_files) {
  const ClusterSpec& cluster = job.cluster;
  const bool local = cluster.launcher == Launcher::kLocal;
  const Index own = local ? 28 : 36 + std::ssize(job.hosts);
  // A peer on the same host takes one more, for its shared memory.
  const Index for_links =
      2 * (cluster.workers + cluster.servers) + std::max(3 * cluster.servers, checkpoint_files);
  const Index needed = local && cluster.servers == 0 ? 16 + checkpoint_files : own + for_links;
  if (host.open_files.value_or(needed) >= needed) return;
  throw PlacementError(
      "a process of this job needs up to {0} open files, but the limit on host {1} is {2}; raise the hard "
      "limit "
      "there to {0} or more (ulimit -Hn, limits.conf, or the service's LimitNOFILE), or use fewer workers "
      "and servers",
      needed, host.name, *host.open_files);
}

std::vector<std::string> device_names(const PlacedTask& task) {
  std::vector<std::string> names;
  for (const Index ordinal : task.gpus) names.push_back(fmt::format("cuda:{}", ordinal));
  return names.empty() ? std::vector<std::string>{"cpu"} : names;
}

std::string devices_of(const Plan& plan, const PlacedTask& task) {
  if (!task.gpus.empty()) return fmt::to_string(fmt::join(device_names(task), ", "));
  std::vector<std::string> details;
  if (task.id.role == RoleKind::kWorker && plan.replicas > 1)
    details.push_back(counted(plan.replicas, "replica"));
  if (task.threads) details.push_back(counted(*task.threads, "thread"));
  return details.empty() ? "cpu" : fmt::format("cpu ({})", fmt::join(details, ", "));
}

}  // namespace congru
