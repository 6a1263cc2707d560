#include "base/console.h"
#include "base/error.h"
#include "job/this_host.h"
#include "launch/cluster/allocation.h"
#include "launch/commands/commands.h"
#include "launch/commands/plan_output.h"
#include "models/kind.h"

namespace congru {

int plan_command(const Arguments& files, const Settings& overrides, PlanFormat format) {
  const Settings settings = chosen_settings(files, overrides);
  Job job = resolve_job(settings);
  if (job.hosts.empty() && job.cluster.launcher != Launcher::kLocal) {
    std::vector<Host> allocation =
        job.cluster.launcher == Launcher::kSlurm ? slurm_hosts() : std::vector<Host>{};
    if (allocation.empty()) allocation = {{.name = host_name(), .only_named = true}};
    job = resolve_job(settings, Files::kMustExist, allocation);
  }
  std::vector<Host> hosts = job.hosts;
  const bool only_named = !hosts.empty() && hosts.front().only_named;
  if (hosts.empty() || only_named) {
    const Host here = this_host(job.cluster.device, job.cluster.tables.spill_folder);
    for (Host& host : hosts) host = as_found(host, here);
    if (hosts.empty()) hosts = {here};
  }
  const ModelInfo model_info = scanned_model_info(job);
  Verdict verdict = place(job, model_info, hosts);
  if (verdict.plan && only_named)
    verdict.plan->notes.emplace_back(
        "The hosts are not described, so each is taken to be like this machine.");
  if (format == PlanFormat::kJson) print_result(plan_json(model_info, verdict));
  if (!verdict.plan) throw PlacementError("{}", describe(verdict.problems));
  if (format == PlanFormat::kTable) print_result(plan_table(job, model_info, *verdict.plan));
  if (format == PlanFormat::kDot) print_result(plan_dot(job, *verdict.plan));
  return 0;
}

}  // namespace congru
