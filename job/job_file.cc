#include "job/job_file.h"

#include <algorithm>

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
    if (origin("train.slices").starts_with(kRecordedJob) && settings.has("train.batch")) {
      refuse(*settings.find("train.batch"),
             "the value that the run began with; set that value to resume, or start a new run with another "
             "--out");
    }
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
    if (!annotate && (line.ends_with(R"(= "none")") || line.ends_with(R"(= "all")"))) text += "# ";
    text += comment->empty() ? line + "\n" : fmt::format("{:<20}  # {}\n", line, *comment);
  }
  return text + cluster_tables_text(job);
}

Settings saved_model_settings(const Path& job_file) {
  Settings saved;
  saved.add_file(job_file);
  Settings settings;
  for (const Setting& setting : saved.all()) {
    const bool placed =
        setting.key.starts_with("cluster.") || setting.key == "hosts" || setting.key == "rules";
    if (!placed && setting.key != "train.precision") settings.add(setting);
  }
  return settings;
}

// A key that the run's version did not have yet is settled too, at its default.
Settings settled_by(Kinds kinds, const Settings& earlier) {
  Settings settled;
  Job job = resolve_job(kinds, earlier, Files::kMayBeGone);
  for (const Key& key : keys_of(job)) {
    if (key.on_resume == OnResume::kRefused || key.on_resume == OnResume::kMayChange)
      settled.add_override(fmt::format("{}={}", key.name, key.spell()), kRecordedJob);
  }
  return settled;
}

void check_resumable(Job earlier, Job job, const Settings& settings, const Path& folder) {
  const std::vector<Key> earlier_keys = keys_of(earlier);
  const std::vector<Key> keys = keys_of(job);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].on_resume != OnResume::kRefused || keys[i].spell() == earlier_keys[i].spell()) continue;
    const Setting* setting = settings.find(keys[i].name);
    throw UsageError(
        "{0}: {1} is {2}, but the run in {3} began with {4}; set {1} = {4} to resume it; or start over, by "
        "deleting that folder or with another --out",
        setting != nullptr ? setting->origin : settings.name(), keys[i].name, keys[i].spell(),
        folder.string(), earlier_keys[i].spell());
  }
}

}  // namespace congru
