#include <algorithm>

#include "base/error.h"
#include "launch/commands/commands.h"
#include "launch/kubernetes/objects.h"
#include "models/kind.h"

namespace congru {
namespace {

// Enough nodes, of which nothing is known. Labels and names are for Kubernetes to judge, but rules that no
// nodes could keep are still refused here.
std::vector<Host> any_nodes(Job& job) {
  for (Rule& rule : job.rules) {
    rule.hosts.clear();
    rule.labels.clear();
    if (rule.by != "host" && rule.by != "device") rule.place = Togetherness::kAny;
  }
  job.cluster.gpus.clear();
  job.cluster.nvlink = false;
  Host node;
  const Index gpus = std::min<Index>(64, job.cluster.workers * job.cluster.replicas.value_or(1));
  for (int ordinal = 0; job.cluster.device == DeviceChoice::kCuda && ordinal < gpus; ++ordinal)
    node.gpus.push_back({ordinal});
  std::vector<Host> nodes(job.cluster.workers + job.cluster.servers, node);
  for (std::size_t at = 0; at < nodes.size(); ++at) nodes[at].name = fmt::format("node-{}", at);
  return nodes;
}

}  // namespace

int manifest_command(const Arguments& files, const Settings& overrides, const Arguments& program,
                     Deployment deployment) {
  if (files.empty() && program.empty())
    throw UsageError(
        "name a job file or data, or put your own program after two hyphens; see `congru manifest --help`");
  // Otherwise all Python programs would share the folder runs/python, and its name.
  if (!program.empty() && deployment.run_folder.empty())
    throw UsageError(
        "name a folder on the volume, or a URL, for this program's logs, as in --out runs/clicks");
  Settings settings =
      program.empty() ? chosen_settings(files, overrides) : cluster_settings_from(files, overrides);
  settings.add_override("cluster.launcher=local", "congru manifest");
  Job job = resolve_job(settings);
  // A new node may take long to come, and the job file of an earlier run has another launcher's default.
  if (!overrides.has("cluster.start_seconds"))
    job.cluster.start_seconds = std::max(job.cluster.start_seconds, 3600.0);
  if (!program.empty()) {
    check_cluster_of_program(job, settings);
    job.cluster.servers = std::max<Index>(1, job.cluster.servers);
    job.cluster.rank_command = program;
  }
  if (job.cluster.workers + job.cluster.servers > kMostHosts)
    throw UsageError(
        "each worker and server needs a pod, and a job may have at most {} of them; lower cluster.workers or "
        "cluster.servers",
        kMostHosts);
  const bool described = !job.hosts.empty() && !job.hosts.front().only_named;
  if (!described && !job.cluster.replicas)
    job.cluster.replicas = std::max<Index>(1, std::ssize(job.cluster.gpus));

  Job judged = job;
  if (!described) judged.hosts = any_nodes(judged);
  const Verdict verdict =
      place(judged, program.empty() ? scanned_model_info(job) : ModelInfo{}, judged.hosts);
  if (!verdict.plan) throw PlacementError("{}", describe(verdict.problems));
  if (deployment.run_folder.empty()) deployment.run_folder = default_folder(files.front());
  deployment.working_folder = std::filesystem::current_path();
  Console console;
  const Arguments inputs = program.empty() ? job.input_files() : Arguments{deployment.working_folder};
  print_result(kubernetes_objects(job, *verdict.plan, completed(std::move(deployment), inputs, console)));
  return 0;
}

}  // namespace congru
