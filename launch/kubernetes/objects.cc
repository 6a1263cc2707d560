#include "launch/kubernetes/objects.h"

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/wording.h"
#include "job/job_file.h"
#include "launch/kubernetes/pods.h"
#include "runtime/contact_files.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;

constexpr Index kSchedulerPort = 7000;
constexpr Index kMebibyte = 1 << 20;
constexpr const char* kRunLabel = "congru/run";
constexpr const char* kTaskLabel = "congru/task";
constexpr const char* kNodeName = "kubernetes.io/hostname";
constexpr const char* kJobFolder = "/etc/congru";

Index with_margin(Index bytes) { return round_up(bytes + bytes / 10, kMebibyte); }

// The job as the scheduler's pod runs it, with each task pinned to its own pod.
Job job_of_pods(Job job, const Plan& plan) {
  ClusterSpec& cluster = job.cluster;
  cluster.launcher = Launcher::kKubernetes;
  cluster.listen = {"", kSchedulerPort};
  cluster.ports = {kSchedulerPort + 1, 1};
  cluster.device = plan.device();
  cluster.replicas = plan.replicas;
  cluster.gpus.clear();
  cluster.nvlink = false;
  job.hosts.clear();
  job.rules.clear();
  for (const PlacedTask& task : plan.tasks) {
    job.hosts.push_back(
        {.name = file_stem(task.id),
         .cores = task.threads,
         .memory_bytes = cluster.rank_command.empty() ? std::optional(with_margin(task.bytes)) : std::nullopt,
         .gpus = std::vector<Gpu>(task.gpus.size())});
    job.rules.push_back({.tasks = {task.id.name()}, .hosts = {file_stem(task.id)}});
  }
  return job;
}

std::string job_file_of_pods(const Job& job, const Plan& plan) {
  const std::string text = job_text(job_of_pods(job, plan));
  return job.cluster.rank_command.empty() ? text : text.substr(text.find("[cluster]\n"));
}

// Kubernetes would expand $(NAME).
Json literal(const std::vector<std::string>& words) {
  Json list = Json::array();
  for (const std::string& word : words) list.push_back(replaced(word, '$', "$$"));
  return list;
}

class Objects {
 public:
  Objects(const Job& job, const Plan& plan, const Deployment& deployment)
      : job_(job), plan_(plan), deployment_(deployment), job_file_(job_file_of_pods(job, plan)) {}

  Json job_file() const {
    return {{"apiVersion", "v1"},
            {"kind", "ConfigMap"},
            {"metadata", metadata(job_file_name())},
            {"data", {{"job.toml", job_file_}}}};
  }

  Json service() const {
    return {{"apiVersion", "v1"},
            {"kind", "Service"},
            {"metadata", metadata(deployment_.name)},
            {"spec",
             {{"clusterIP", "None"},
              {"publishNotReadyAddresses", true},
              {"selector", {{kRunLabel, deployment_.name}, {kTaskLabel, "scheduler"}}},
              {"ports", Json::array({{{"name", "scheduler"}, {"port", kSchedulerPort}}})}}}};
  }

  Json scheduler() const {
    Json pod = pod_of(
        {.id = kScheduler, .bytes = plan_.scheduler_bytes},
        {runs_program() ? "run" : "train", Path(kJobFolder) / "job.toml", "--out", deployment_.run_folder});
    Json& container = pod["spec"]["containers"][0];
    container["volumeMounts"].push_back({{"name", "job"}, {"mountPath", kJobFolder}});
    container["env"].push_back(
        {{"name", kJobUidVariable},
         {"valueFrom", {{"fieldRef", {{"fieldPath", "metadata.labels['controller-uid']"}}}}}});
    pod["spec"]["volumes"].push_back({{"name", "job"}, {"configMap", {{"name", job_file_name()}}}});
    return job_of(kScheduler, pod);
  }

  Json task(const PlacedTask& task) const {
    std::vector<std::string> arguments{"join", fmt::format("{}:{}", deployment_.name, kSchedulerPort),
                                       "--name=" + file_stem(task.id), "--out=" + deployment_.run_folder,
                                       fmt::format("--wait={}", job_.cluster.start_seconds)};
    if (!is_url(deployment_.run_folder))
      arguments.push_back("--secret-file=" + RunFolder(deployment_.run_folder).secret().string());
    // The others go on without such a pod. Any other has the run save before it goes.
    if (!holds_shard(job_.cluster, task.id)) arguments.emplace_back("--leave-on-signal");
    Json pod = pod_of(task, arguments);
    Index number = 0;
    for (const Rule& rule : job_.rules) {
      ++number;
      const auto names_it = [&](const std::string& pattern) { return matches_task(pattern, task.id.name()); };
      if (std::ranges::none_of(rule.tasks, names_it)) continue;
      keep_to_nodes(rule, pod);
      keep_company(rule, fmt::format("congru/rule-{}", number), pod);
    }
    return job_of(task.id, pod);
  }

 private:
  Json metadata(const std::string& name) const {
    return {{"name", name}, {"labels", {{kRunLabel, deployment_.name}}}};
  }

  bool runs_program() const { return !job_.cluster.rank_command.empty(); }

  // If another run's objects have the same name, Kubernetes refuses to change their Jobs. With a checksum in
  // its name, their job file is safe too.
  std::string job_file_name() const {
    return deployment_.name + "-" + Checksum().add(job_file_).digest().substr(0, 8);
  }

  Json job_of(TaskId task, const Json& pod) const {
    // What is left to count are kills, as for lack of memory.
    constexpr int kRestarts = 20;
    const auto on_exit = [](const char* action, const std::vector<int>& statuses) {
      return Json{{"action", action}, {"onExitCodes", {{"operator", "In"}, {"values", statuses}}}};
    };
    const Json evicted = {{"type", "DisruptionTarget"}, {"status", "True"}};
    // Congru exits with 1, 2 or 3 only when it has given up.
    const Json rules = Json::array({{{"action", "Ignore"}, {"onPodConditions", Json::array({evicted})}},
                                    on_exit("Ignore", {status_after(SIGTERM)}),
                                    on_exit("FailJob", {1, 2, 3})});
    return {
        {"apiVersion", "batch/v1"},
        {"kind", "Job"},
        {"metadata", metadata(deployment_.name + "-" + file_stem(task))},
        {"spec", {{"backoffLimit", kRestarts}, {"podFailurePolicy", {{"rules", rules}}}, {"template", pod}}}};
  }

  Json resources_of(const PlacedTask& task) const {
    Json resources = {{"requests", {{"cpu", std::to_string(task.threads.value_or(1))}}}};
    const std::string given = task.id.role == RoleKind::kWorker   ? deployment_.worker_memory
                              : task.id.role == RoleKind::kServer ? deployment_.server_memory
                                                                  : "";
    // What a user's program needs is not known until it runs.
    if (!given.empty() || !runs_program())
      resources["requests"]["memory"] =
          given.empty() ? fmt::format("{}Mi", with_margin(task.bytes) / kMebibyte) : given;
    for (const char* bound : {"requests", "limits"}) {
      if (!task.gpus.empty()) resources[bound]["nvidia.com/gpu"] = std::to_string(task.gpus.size());
    }
    return resources;
  }

  Json pod_of(const PlacedTask& task, std::vector<std::string> arguments) const {
    constexpr int kSecondsToSave = 120;
    arguments.push_back(fmt::format("{}={}", kDeploymentFlag, deployment_.number));
    if (runs_program() && task.id.role != RoleKind::kServer) {
      arguments.emplace_back("--");
      std::ranges::copy(job_.cluster.rank_command, std::back_inserter(arguments));
    }
    Json container = {{"name", "congru"},
                      {"image", deployment_.image},
                      {"command", literal({job_.cluster.program.empty() ? "congru" : job_.cluster.program})},
                      {"args", literal(arguments)},
                      {"resources", resources_of(task)}};
    if (!deployment_.secret.empty())
      container["envFrom"].push_back({{"secretRef", {{"name", deployment_.secret}}}});
    if (is_url(deployment_.run_folder))
      container["env"].push_back(
          {{"name", kSecretVariable},
           {"valueFrom", {{"secretKeyRef", {{"name", deployment_.secret}, {"key", kSecretVariable}}}}}});
    Json spec = {{"restartPolicy", "Never"}, {"terminationGracePeriodSeconds", kSecondsToSave}};
    if (!deployment_.claim.empty()) {
      container["volumeMounts"].push_back({{"name", "shared"}, {"mountPath", deployment_.mount}});
      if (runs_program()) container["workingDir"] = deployment_.working_folder;
      spec["volumes"].push_back(
          {{"name", "shared"}, {"persistentVolumeClaim", {{"claimName", deployment_.claim}}}});
    }
    spec["containers"].push_back(container);
    return {{"metadata", {{"labels", {{kRunLabel, deployment_.name}, {kTaskLabel, file_stem(task.id)}}}}},
            {"spec", spec}};
  }

  // A node's name is a field, which may differ from its label. A term can name only one node, and any term
  // will do.
  static void keep_to_nodes(const Rule& rule, Json& pod) {
    Json term = Json::object();
    for (const auto& [label, value] : rule.labels)
      term["matchExpressions"].push_back(
          {{"key", label}, {"operator", "In"}, {"values", Json::array({value})}});
    // Otherwise Kubernetes would count a node without the label as apart from all.
    if (rule.place != Togetherness::kAny && rule.by != "host" && rule.by != "device")
      term["matchExpressions"].push_back({{"key", rule.by}, {"operator", "Exists"}});
    if (term.empty() && rule.hosts.empty()) return;
    std::vector<Json> terms(std::max<std::size_t>(1, rule.hosts.size()), term);
    for (std::size_t at = 0; at < rule.hosts.size(); ++at)
      terms[at]["matchFields"].push_back(
          {{"key", "metadata.name"}, {"operator", "In"}, {"values", Json::array({rule.hosts[at]})}});
    Json& affinity = pod["spec"]["affinity"]["nodeAffinity"];
    if (!rule.prefer) return require_also(terms, affinity[kRequired]["nodeSelectorTerms"]);
    for (const Json& one : terms) affinity[kPreferred].push_back({{"weight", kWeight}, {"preference", one}});
  }

  static void require_also(const std::vector<Json>& terms, Json& required) {
    const Json earlier_terms = required.is_null() ? Json::array({Json::object()}) : required;
    required = Json::array();
    for (const Json& earlier : earlier_terms) {
      for (Json both : terms) {
        if (both.contains("matchFields") &&
            earlier.value("matchFields", both["matchFields"]) != both["matchFields"])
          continue;
        if (earlier.contains("matchFields")) both["matchFields"] = earlier["matchFields"];
        for (const Json& test : earlier.value("matchExpressions", Json::array()))
          both["matchExpressions"].push_back(test);
        required.push_back(both);
      }
    }
    if (required.empty())
      throw UsageError("two rules give one task hosts that have none in common; change one of them");
  }

  void keep_company(const Rule& rule, const std::string& label, Json& pod) const {
    const bool apart = rule.place == Togetherness::kApart;
    // No two pods share a GPU anyway.
    if (rule.place == Togetherness::kAny ||
        (apart && rule.by == "device" && job_.cluster.device != DeviceChoice::kCpu))
      return;
    pod["metadata"]["labels"][label] = "true";
    const Json term = {{"labelSelector", {{"matchLabels", {{kRunLabel, deployment_.name}, {label, "true"}}}}},
                       {"topologyKey", rule.by == "host" || rule.by == "device" ? kNodeName : rule.by}};
    Json& affinity = pod["spec"]["affinity"][apart ? "podAntiAffinity" : "podAffinity"];
    if (rule.prefer) return affinity[kPreferred].push_back({{"weight", kWeight}, {"podAffinityTerm", term}});
    affinity[kRequired].push_back(term);
  }

  static constexpr const char* kRequired = "requiredDuringSchedulingIgnoredDuringExecution";
  static constexpr const char* kPreferred = "preferredDuringSchedulingIgnoredDuringExecution";
  static constexpr int kWeight = 100;

  const Job& job_;
  const Plan& plan_;
  const Deployment& deployment_;
  std::string job_file_;
};

}  // namespace

std::string kubernetes_objects(const Job& job, const Plan& plan, const Deployment& deployment) {
  Job on_devices = job;
  on_devices.cluster.device = plan.device();
  const Objects objects(on_devices, plan, deployment);
  std::vector<Json> all{objects.job_file(), objects.service(), objects.scheduler()};
  for (const PlacedTask& task : plan.tasks) all.push_back(objects.task(task));
  // JSON is YAML, and has one way to quote.
  std::string text;
  for (const Json& object : all) text += "---\n" + object.dump(2) + "\n";
  text.pop_back();
  return text;
}

}  // namespace congru
