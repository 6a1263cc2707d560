#include "launch/run/local_plan.h"

#include <algorithm>

#include "comm/wording.h"
#include "ops/error.h"
#include "worker/models/language.h"

namespace congru {
namespace {

Plan plan_on(const Job& job, const Blueprint& blueprint, std::vector<Host> hosts,
             std::string_view preface = {}) {
  Verdict verdict = place(job, blueprint, std::move(hosts));
  if (!verdict.plan) throw PlacementError("{}{}", preface, describe(verdict.problems));
  return std::move(*verdict.plan);
}

// What is here, but no more than the description offers.
Host as_found(const Host& described, Host here) {
  here.name = described.name;
  here.labels = described.labels;
  if (described.cores) here.cores = described.cores;
  if (described.memory_bytes && here.memory_bytes)
    here.memory_bytes = std::min(described.memory_bytes, here.memory_bytes);
  if (described.gpus.size() < here.gpus.size()) here.gpus.resize(described.gpus.size());
  return here;
}

void forget_memory(Host& host) {
  host.memory_bytes.reset();
  for (Gpu& gpu : host.gpus) gpu.memory_bytes = 0;
}

}  // namespace

Plan plan_here(const Job& job, const Blueprint& blueprint, const Host& here) {
  if (job.hosts.empty()) return plan_on(job, blueprint, {here});
  plan_on(job, blueprint, job.hosts);
  if (job.hosts.size() > 1) {
    throw UsageError(
        "the job describes {}, but this version of Congru starts tasks on this machine only; describe one "
        "host or none. `congru plan` shows where the tasks would go",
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
  return plan_here(job, language_blueprint(job, kEndOfLine + 1), here);
}

}  // namespace congru
