#include "runtime/prediction/trained_model.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "job/keys.h"
#include "job/this_host.h"
#include "models/kind.h"
#include "ops/devices.h"
#include "ops/known_answers.h"
#include "runtime/plans.h"
#include "saves/checkpoints.h"
#include "scheduler/training/export.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

PlacedTask placed_here(Job job) {
  job.cluster.replicas = 1;
  return plan_devices_here(job, this_host(job.cluster.device)).tasks.front();
}

ModelInfo dense_shapes(const Kind& kind, Job job, Sizes sizes) {
  job.model.sparse = false;
  return kind.shapes(job, sizes);
}

std::unique_ptr<Device> open_checked_gpu(Index ordinal, const Workload& work) {
  std::unique_ptr<Device> gpu = open_gpu(ordinal);
  try {
    check_known_answers(*gpu, Precision::kFp32, work.uses, {.shapes = work.grus.shapes}, {.graphs = false});
  } catch (const Error& error) {
    throw Error("cuda:{}: {}", ordinal, error.what());
  }
  return gpu;
}

std::optional<Index> number_in(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::nullopt;
  const std::string& text = found->second;
  Index step = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), step).ec != std::errc{}) return std::nullopt;
  return step;
}

}  // namespace

Job trained_job(const RunFolder& folder, const Settings& overrides) {
  for (const Path& needed : {folder.job(), folder.vocabulary()}) {
    if (!has_appeared(needed) || !fs::is_regular_file(needed)) {
      throw UsageError("{} is not a run folder: it has no {}; name a folder that `congru train` wrote",
                       folder.root().string(), needed.filename().string());
    }
  }
  const std::optional<RunRecord> record = folder.read_record();  // Refuses a later format.
  Settings settings = saved_model_settings(folder.job());
  if (record && record->format == 1 && !settings.has("data.columns")) {
    const Settings migrated = record->settings();
    if (const Setting* columns = migrated.find("data.columns")) settings.add(*columns);
  }
  const std::vector<std::string_view> open{"cluster.device",  "cluster.gpus",     "cluster.threads",
                                           "data.encoding",   "data.header",      "data.columns",
                                           "data.date_order", "data.time_format", "data.ties",
                                           "data.accept",     "data.bleu"};
  for (const Setting& setting : overrides.all()) {
    if (std::ranges::count(open, setting.key) == 0 && !setting.key.starts_with("data.columns.")) {
      throw UsageError("{}: a trained model takes only {}; leave {} out", setting.origin,
                       fmt::join(open, ", "), setting.key);
    }
    settings.add(setting);
  }
  return resolve_job(settings, Files::kMayBeGone);
}

SavedStep::Options options_for_saves(const Path& folder, bool drops_pages) {
  const auto schema = [run = RunFolder(folder)](const Checkpoint& /*old*/) {
    const Job job = trained_job(run, {});
    return schema_of(kind_of(job)->shapes(job, Lexicon::load(run, job).sizes()), job.train.optimizer);
  };
  return {schema, drops_pages};
}

TrainedModel::TrainedModel(const RunFolder& folder, const Settings& overrides, const Remark& remark)
    : job_(trained_job(folder, overrides)),
      kind_(kind_of(job_)),
      lexicon_(Lexicon::load(folder, job_)),
      model_info_(dense_shapes(*kind_, job_, lexicon_.sizes())),
      placed_(placed_here(job_)),
      device_(on_gpu() ? open_checked_gpu(placed_.gpus.front(), model_info_.workload) : open_cpu(threads())),
      parameters_(*device_, model_info_) {
  const auto say = [&](const std::string& line) {
    if (remark) remark(line);
  };
  const RunRecord record = folder.read_record().value_or(RunRecord{});
  const Checkpoints checkpoints(folder.checkpoints(), record.job, record.fingerprint);
  const bool exported = has_appeared(folder.model());
  const Metadata metadata = exported ? SafetensorsReader(folder.model()).metadata() : Metadata{};
  const std::optional<Index> exported_step = number_in(metadata, kStepMetadata);
  // Weights that do not say their step were put there by the user, and are wanted.
  if (!exported || (exported_step && checkpoints.newest_step() >
                                         number_in(metadata, kLastStepMetadata).value_or(*exported_step))) {
    if (const auto checkpoint =
            checkpoints.newest([&](const std::string& warning) { say("warning: " + warning); })) {
      const Checkpoint chosen = checkpoints.best_of(*checkpoint);
      step_ = chosen.step;
      say(fmt::format("the run is not finished, so this uses its checkpoint of step {}", step_));
      const ModelInfo as_trained = kind_->shapes(job_, lexicon_.sizes());
      parameters_.load_checkpoint(weights_of(as_trained, checkpoints, chosen));
      return;
    }
  }
  if (!exported) {
    throw UsageError("{} has no model and no checkpoint yet; run its `congru train` command to the end",
                     folder.root().string());
  }
  step_ = exported_step.value_or(0);
  parameters_.load_model(folder.model());
}

void TrainedModel::check_option(std::string_view name) const {
  const std::vector<std::string_view> known = kind_->options();
  if (std::ranges::count(known, name) > 0) return;
  throw UsageError("--{} means nothing to a {} model, which takes {}; leave it out", name, job_.model.kind,
                   known.empty() ? "no such flags" : fmt::format("--{}", fmt::join(known, ", --")));
}

}  // namespace congru
