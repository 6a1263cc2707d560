#include "launch/run/plans.h"

#include <algorithm>

#include "comm/wording.h"
#include "ops/error.h"
#include "worker/kind.h"

namespace congru {
namespace {

Plan plan_on(const Job& job, const Blueprint& blueprint, std::vector<Host> hosts,
             std::string_view preface = {}) {
  Verdict verdict = place(job, blueprint, std::move(hosts));
  if (!verdict.plan) throw PlacementError("{}{}", preface, describe(verdict.problems));
  return std::move(*verdict.plan);
}

void forget_memory(Host& host) {
  host.memory_bytes.reset();
  for (Gpu& gpu : host.gpus) gpu.memory_bytes = 0;
}

}  // namespace

void check_described_hosts(const Job& job, const Blueprint& blueprint) {
  if (!job.hosts.empty() && !job.hosts.front().only_named) plan_on(job, blueprint, job.hosts);
}

Plan plan_on_found_hosts(const Job& job, const Blueprint& blueprint, std::vector<Host> found) {
  found.resize(job.hosts.size());
  return plan_on(job, blueprint, std::move(found),
                 job.hosts.front().only_named ? "" : "the hosts are not as described, and on them ");
}

Plan plan_here(const Job& job, const Blueprint& blueprint, const Host& here) {
  if (job.hosts.empty()) return plan_on(job, blueprint, {here});
  check_described_hosts(job, blueprint);
  if (job.hosts.size() > 1) {
    throw UsageError(
        "the job has {}, but the local launcher starts tasks on this machine only; add --launcher ssh, or "
        "slurm, mpi or manual",
        counted(std::ssize(job.hosts), "host"));
  }
  Job local = job;
  local.hosts.clear();  // So that the scheduler counts too.
  return plan_on(
      local, blueprint, {as_found(job.hosts.front(), here)},
      fmt::format("this machine is not as host {} is described, and on it ", job.hosts.front().name));
}

Plan plan_devices_here(Job job, Host here) {
  job.rules.clear();
  forget_memory(here);
  std::ranges::for_each(job.hosts, forget_memory);
  return plan_here(job, kind_of(job)->shapes(job, {}), here);
}

}  // namespace congru
