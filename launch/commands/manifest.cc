#include <algorithm>

#include "base/error.h"
#include "launch/commands/commands.h"
#include "worker/kind.h"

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

void check_mount(const Job& job, const Deployment& deployment) {
  using std::filesystem::absolute;
  const Path mount = absolute(deployment.mount).lexically_normal();
  const auto outside = [&](const Path& path) {
    return *absolute(path).lexically_normal().lexically_relative(mount).begin() == "..";
  };
  if (outside(deployment.run_folder)) {
    throw UsageError(
        "the run folder {} is not under --mount {}, so the pods would not share it; change --out or --mount",
        absolute(deployment.run_folder).string(), mount.string());
  }
  const std::vector<std::string> files = job.data.all_files();
  if (const auto file = std::ranges::find_if(files, outside); file != files.end())
    Console().warn(
        fmt::format("{} is not under --mount {}, so it must be in the image", *file, mount.string()));
}

}  // namespace

int manifest_command(const Arguments& files, const Settings& overrides, Deployment deployment) {
  Settings settings = settings_from(files, overrides);
  settings.add_override("cluster.launcher=local", "congru manifest");
  Job job = resolve_job(settings);
  if (job.cluster.workers + job.cluster.servers > kMostHosts)
    throw UsageError("each task is a pod, and a job may have {}; lower cluster.workers or cluster.servers",
                     kMostHosts);
  const bool described = !job.hosts.empty() && !job.hosts.front().only_named;
  if (!described && !job.cluster.replicas)
    job.cluster.replicas = std::max<Index>(1, std::ssize(job.cluster.gpus));

  Job judged = job;
  if (!described) judged.hosts = any_nodes(judged);
  const Verdict verdict = place(judged, scanned_model_info(job), judged.hosts);
  if (!verdict.plan) throw PlacementError("{}", describe(verdict.problems));
  if (deployment.run_folder.empty()) deployment.run_folder = default_folder(files.front());
  if (!deployment.mount.empty()) check_mount(job, deployment);
  print_result(kubernetes_objects(job, *verdict.plan, deployment));
  return 0;
}

}  // namespace congru
