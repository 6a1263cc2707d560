#include "job/job_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "job/cluster_tables.h"
#include "job/earlier_run.h"
#include "job/host_file.h"
#include "job/keys.h"
#include "job/kind_rules.h"
#include "job/vectors_file.h"

namespace congru {
namespace {

// PyTorch's.
double default_rate(OptimizerKind kind) {
  if (kind == OptimizerKind::kAdadelta) return 1;
  return kind == OptimizerKind::kAdagrad ? 0.01 : 0.001;
}

// Fills in the defaults that depend on other keys.
void fill_defaults(Job& job, const Settings& settings) {
  if (!settings.has("train.rate")) job.train.rate = default_rate(job.train.optimizer.kind);
  const Index hosts = std::max<Index>(1, std::ssize(job.hosts));
  if (!settings.has("cluster.workers")) job.cluster.workers = hosts;
  if (!settings.has("train.slices")) job.train.slices = std::min(job.cluster.workers, job.train.batch);
  if (!settings.has("cluster.servers")) job.cluster.servers = job.cluster.workers == 1 ? 0 : hosts;
  // Agents that a person or Kubernetes starts take longer to join than those that ssh starts.
  if (!settings.has("cluster.start_seconds") &&
      (job.cluster.launcher == Launcher::kManual || job.cluster.launcher == Launcher::kKubernetes))
    job.cluster.start_seconds = 3600;
  if (!job.cluster.gpus.empty() && job.cluster.device == DeviceChoice::kAuto) {
    job.cluster.device = DeviceChoice::kCuda;
  }
}

void check_together(const Job& job, const Settings& settings, Kinds kinds) {
  const auto origin = [&](std::string_view key) { return settings.find(key)->origin; };
  if (job.data.train.empty()) {
    throw UsageError("{}: data.train is missing; name the text under [data], as in train = \"corpus.txt\"",
                     settings.has("data.train") ? origin("data.train") : settings.name());
  }
  check_kind(job, settings, kinds);
  if (!job.model.init.empty() && !(job.model.from.empty() && job.model.vectors.empty())) {
    throw UsageError(
        "{}: model.init sets every starting weight, so {} would have no effect; leave one of them out",
        origin("model.init"), job.model.from.empty() ? "model.vectors" : "model.from");
  }
  if (job.train.smoothing > 0 && job.model.samples > 0)
    refuse(*settings.find("train.smoothing"),
           "0 with a sampled softmax; set either train.smoothing or model.samples to 0");
  if (job.data.valid.empty() && job.data.holdout == 0 &&
      (job.train.keep == Keep::kBest || job.train.patience)) {
    const char* key = job.train.patience ? "train.patience" : "train.keep";
    throw UsageError(
        "{}: {} needs a validation score, but the job has no validation data; set data.valid to a file, or "
        "set data.holdout = 0.05",
        origin(key), key);
  }
  if (job.train.slices > job.train.batch) {
    refuse(*settings.find("train.slices"), fmt::format("at most train.batch, which is {}", job.train.batch));
  }
}

// The vectors set the embedding's width, as if the user had.
void take_width_of_vectors(Job& job, Settings& settings) {
  const Index width = VectorsFile(job.model.vectors).width();
  if (const Setting* given = settings.find("model.embedding");
      given != nullptr && job.model.embedding != width)
    refuse(*given, fmt::format("{}, the width of the vectors in {}", width, job.model.vectors));
  job.model.embedding = width;
  settings.add_override(fmt::format("model.embedding={}", width), job.model.vectors);
}

// A pattern for the training data may well match the files that are scored.
void leave_out_scored_files(DataSpec& data, const Settings& settings) {
  if (data.accepted.has(Doubt::kOverlap) || data.train.empty()) return;
  const auto identity = [](const std::string& file) {
    struct stat own {};
    ::stat(file.c_str(), &own);
    return std::pair(own.st_dev, own.st_ino);
  };
  std::set<std::pair<dev_t, ino_t>> scored;
  for (const auto* files : {&data.valid, &data.test}) {
    for (const std::string& file : *files) scored.insert(identity(file));
  }
  const std::string first = data.train.front();
  for (Index at = std::ssize(data.train) - 1; at >= 0 && !scored.empty(); --at) {
    if (!scored.contains(identity(data.train[at]))) continue;
    data.train.erase(data.train.begin() + at);
    if (!data.train_targets.empty()) data.train_targets.erase(data.train_targets.begin() + at);
  }
  if (!data.train.empty()) return;
  data.accepted.raise(Doubt::kOverlap, fmt::format("{}: {} would be both trained on and scored; name other "
                                                   "files as data.valid and data.test, or leave them out",
                                                   settings.find("data.train")->origin, first));
}

}  // namespace

Job resolve_job(Kinds kinds, const Settings& given, Files files, const std::vector<Host>& allocation) {
  const bool reads_files = files == Files::kMustExist;
  Settings settings = reads_files ? with_inherited(kinds, given) : given;
  const KindRules& kind = kind_in(settings, kinds);
  refuse_keys_of_other_kinds(settings, kinds);
  Job job = default_job(kind);
  std::vector<Key> keys = keys_of(job, files);
  keys.push_back({"hosts", [&](const Setting& setting) { job.hosts = read_hosts(setting); }});
  keys.push_back({"rules", [](const Setting& /*read last*/) {}});
  std::ranges::copy(entry_keys(job.data), std::back_inserter(keys));
  // A misspelt key may be the reason why another is missing or wrong.
  for (const Setting& setting : settings.all()) key_for(setting, keys);
  for (const Setting& setting : settings.all()) key_for(setting, keys).read(setting);
  // From here on the job holds the file's hosts, and no longer depends on it.
  if (const std::string file = std::exchange(job.cluster.hostfile, ""); !file.empty() && reads_files) {
    if (!job.hosts.empty())
      refuse(*settings.find("cluster.hostfile"), "left out, since the job has [[hosts]]");
    job.hosts = read_host_file(file);
  }
  if (job.hosts.empty()) job.hosts = allocation;
  if (reads_files && !job.model.from.empty()) check_inherited(kinds, job, settings);
  if (reads_files && !job.model.vectors.empty()) take_width_of_vectors(job, settings);
  if (reads_files) leave_out_scored_files(job.data, settings);
  fill_tied_widths(job, settings, kind);
  fill_defaults(job, settings);
  check_together(job, settings, kinds);
  const bool hosts_known = !job.hosts.empty() || job.cluster.launcher == Launcher::kLocal;
  if (const Setting* rules = settings.find("rules"); rules != nullptr && hosts_known)
    job.rules = read_rules(*rules, job);
  return job;
}

std::string job_text(Job job, const Annotate& annotate) {
  std::string text;
  std::string open_table;
  for (const Key& key : keys_of(job)) {
    const std::optional<std::string> comment = annotate ? annotate(key.name) : "";
    if (!comment) continue;
    const std::string table = key.name.substr(0, key.name.find('.'));
    if (std::exchange(open_table, table) != table)
      text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", table);
    const std::string line = fmt::format("{} = {}", key.name.substr(table.size() + 1), key.spell());
    // A key that has no value is shown, but left unset for every other reader of TOML.
    if (!annotate && (line.ends_with(R"(= "none")") || line == R"(gpus = "all")")) text += "# ";
    text += comment->empty() ? line + "\n" : fmt::format("{:<20}  # {}\n", line, *comment);
  }
  return text + cluster_tables_text(job);
}

}  // namespace congru
