#include "launch/cluster/kubernetes.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/version.h"
#include "base/wording.h"
#include "job/job_file.h"
#include "runtime/run_folder.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr Index kSchedulerPort = 7000;
constexpr Index kMebibyte = 1 << 20;
constexpr const char* kRunLabel = "congru/run";
constexpr const char* kTaskLabel = "congru/task";
constexpr const char* kNodeName = "kubernetes.io/hostname";
constexpr const char* kJobFolder = "/etc/congru";

// A Service's name begins with a letter, and a pod's has 63 characters with all that is added to this.
std::string object_name(const std::string& text) {
  std::string name;
  for (const char letter : ascii_lowercase(text).substr(0, 32))
    name += std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '-';
  name.erase(name.find_last_not_of('-') + 1);
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name.front())) != 0
             ? name
             : "run-" + name + (name.empty() ? "0" : "");
}

Path folder_of_everything(const Job& job, const Path& run_folder) {
  Path common = run_folder.parent_path();
  for (const std::string& file : job.input_files()) {
    while (*Path(file).lexically_relative(common).begin() == "..") common = common.parent_path();
  }
  if (common != "/") return common;
  throw UsageError(
      "the data and the run folder {} have no folder in common to mount the volume at; give --mount, or "
      "another --out",
      run_folder.string());
}

void fill_defaults(Deployment& deployment, const Job& job) {
  const Path run_folder = (fs::absolute(deployment.run_folder) / "").lexically_normal().parent_path();
  deployment.run_folder = run_folder;
  deployment.name = object_name(deployment.name.empty() ? run_folder.filename().string() : deployment.name);
  if (deployment.image.empty()) deployment.image = "congru:" + version();
  if (deployment.claim.empty()) deployment.claim = "congru";
  deployment.mount =
      deployment.mount.empty() ? folder_of_everything(job, run_folder) : fs::absolute(deployment.mount);
}

Index with_margin(Index bytes) { return round_up(bytes + bytes / 10, kMebibyte); }

// The job as the scheduler's pod runs it, with each task pinned to its own pod.
Job job_of_pods(Job job, const Plan& plan) {
  ClusterSpec& cluster = job.cluster;
  cluster.launcher = Launcher::kManual;
  cluster.listen = {"", kSchedulerPort};
  cluster.ports = {kSchedulerPort + 1, 1};
  cluster.start_seconds = std::max(cluster.start_seconds, 3600.0);
  cluster.device = plan.device();
  cluster.replicas = plan.replicas;
  cluster.gpus.clear();
  cluster.nvlink = false;
  job.hosts.clear();
  job.rules.clear();
  for (const PlacedTask& task : plan.tasks) {
    job.hosts.push_back({.name = file_stem(task.id),
                         .cores = task.threads,
                         .memory_bytes = with_margin(task.bytes),
                         .gpus = std::vector<Gpu>(task.gpus.size())});
    job.rules.push_back({.tasks = {task.id.name()}, .hosts = {file_stem(task.id)}});
  }
  return job;
}

// Kubernetes would expand $(NAME).
Json literal(const std::vector<std::string>& words) {
  Json list = Json::array();
  for (const std::string& word : words) list.push_back(replaced(word, '$', "$$"));
  return list;
}

class Objects {
 public:
  Objects(const Job& job, const Deployment& deployment) : job_(job), deployment_(deployment) {}

  Json job_file(const Plan& plan) const {
    return {{"apiVersion", "v1"},
            {"kind", "ConfigMap"},
            {"metadata", metadata(deployment_.name)},
            {"data", {{"job.toml", job_text(job_of_pods(job_, plan))}}}};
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

  Json scheduler(const Plan& plan) const {
    Json pod = pod_of({.id = kScheduler, .bytes = plan.scheduler_bytes},
                      {"train", Path(kJobFolder) / "job.toml", "--out", deployment_.run_folder});
    pod["spec"]["containers"][0]["volumeMounts"].push_back({{"name", "job"}, {"mountPath", kJobFolder}});
    pod["spec"]["volumes"].push_back({{"name", "job"}, {"configMap", {{"name", deployment_.name}}}});
    Json object = job_of(kScheduler, pod);
    // A job that is wrong, or cannot be placed, would be so again.
    object["spec"]["podFailurePolicy"]["rules"] =
        Json::array({{{"action", "FailJob"}, {"onExitCodes", {{"operator", "In"}, {"values", {2, 3}}}}}});
    return object;
  }

  Json task(const PlacedTask& task) const {
    Json pod = pod_of(
        task, {"join", fmt::format("{}:{}", deployment_.name, kSchedulerPort), "--name=" + file_stem(task.id),
               "--secret-file=" + RunFolder(deployment_.run_folder).secret().string(), "--wait=3600"});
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

  Json job_of(TaskId task, const Json& pod) const {
    constexpr int kRestarts = 20;
    return {{"apiVersion", "batch/v1"},
            {"kind", "Job"},
            {"metadata", metadata(deployment_.name + "-" + file_stem(task))},
            {"spec", {{"backoffLimit", kRestarts}, {"template", pod}}}};
  }

  Json pod_of(const PlacedTask& task, const std::vector<std::string>& arguments) const {
    constexpr int kSecondsToSave = 120;
    Json resources = {{"requests",
                       {{"cpu", std::to_string(task.threads.value_or(1))},
                        {"memory", fmt::format("{}Mi", with_margin(task.bytes) / kMebibyte)}}}};
    for (const char* bound : {"requests", "limits"}) {
      if (!task.gpus.empty()) resources[bound]["nvidia.com/gpu"] = std::to_string(task.gpus.size());
    }
    const Json container = {
        {"name", "congru"},
        {"image", deployment_.image},
        {"command", literal({job_.cluster.program.empty() ? "congru" : job_.cluster.program})},
        {"args", literal(arguments)},
        {"resources", resources},
        {"volumeMounts", Json::array({{{"name", "shared"}, {"mountPath", deployment_.mount}}})}};
    return {{"metadata", {{"labels", {{kRunLabel, deployment_.name}, {kTaskLabel, file_stem(task.id)}}}}},
            {"spec",
             {{"restartPolicy", "Never"},
              {"terminationGracePeriodSeconds", kSecondsToSave},
              {"containers", Json::array({container})},
              {"volumes", Json::array({{{"name", "shared"},
                                        {"persistentVolumeClaim", {{"claimName", deployment_.claim}}}}})}}}};
  }

  static void keep_to_nodes(const Rule& rule, Json& pod) {
    Json tests = Json::array();
    if (!rule.hosts.empty())
      tests.push_back({{"key", kNodeName}, {"operator", "In"}, {"values", rule.hosts}});
    for (const auto& [label, value] : rule.labels)
      tests.push_back({{"key", label}, {"operator", "In"}, {"values", Json::array({value})}});
    // Otherwise Kubernetes would count a node without the label as apart from all.
    if (rule.place != Togetherness::kAny && rule.by != "host" && rule.by != "device")
      tests.push_back({{"key", rule.by}, {"operator", "Exists"}});
    if (tests.empty()) return;
    Json& affinity = pod["spec"]["affinity"]["nodeAffinity"];
    if (rule.prefer)
      return affinity[kPreferred].push_back(
          {{"weight", kWeight}, {"preference", {{"matchExpressions", tests}}}});
    for (const Json& test : tests)
      affinity[kRequired]["nodeSelectorTerms"][0]["matchExpressions"].push_back(test);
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
  const Deployment& deployment_;
};

}  // namespace

std::string kubernetes_objects(const Job& job, const Plan& plan, Deployment deployment) {
  fill_defaults(deployment, job);
  Job on_devices = job;
  on_devices.cluster.device = plan.device();
  const Objects objects(on_devices, deployment);
  std::vector<Json> all{objects.job_file(plan), objects.service(), objects.scheduler(plan)};
  for (const PlacedTask& task : plan.tasks) all.push_back(objects.task(task));
  // JSON is YAML, and has one way to quote.
  std::string text;
  for (const Json& object : all) text += "---\n" + object.dump(2) + "\n";
  text.pop_back();
  return text;
}

}  // namespace congru
