#include "launch/commands/trained_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "launch/job/job_file.h"
#include "launch/run/plans.h"
#include "launch/this_host.h"
#include "ops/devices.h"
#include "ops/error.h"
#include "scheduler/checkpoints.h"
#include "scheduler/export.h"
#include "server/shard_files.h"
#include "server/starting_weights.h"
#include "worker/models/language.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

Job job_in(const RunFolder& folder, const Settings& overrides) {
  for (const Path& needed : {folder.job(), folder.vocabulary()}) {
    if (!fs::is_regular_file(needed)) {
      throw UsageError("{} is not a run folder: it has no {}; name a folder that `congru train` wrote",
                       folder.root().string(), needed.filename().string());
    }
  }
  folder.read_record();  // Refuses a later format.
  Settings saved;
  saved.add_file(folder.job());
  Settings settings;
  for (const Setting& setting : saved.all()) {
    // Where and how precisely it was trained says nothing about where it runs now.
    const bool placed =
        setting.key.starts_with("cluster.") || setting.key == "hosts" || setting.key == "rules";
    if (!placed && setting.key != "train.precision") settings.add(setting);
  }
  constexpr std::array<std::string_view, 4> kOpen{"cluster.device", "cluster.gpus", "cluster.threads",
                                                  "data.encoding"};
  for (const Setting& setting : overrides.all()) {
    if (std::ranges::find(kOpen, setting.key) == kOpen.end()) {
      throw UsageError("{}: a trained model takes only {}; leave {} out", setting.origin,
                       fmt::join(kOpen, ", "), setting.key);
    }
    settings.add(setting);
  }
  return resolve_job(settings, Files::kMayBeGone);
}

std::unique_ptr<Device> device_for(Job job) {
  job.cluster.replicas = 1;
  const PlacedTask task = plan_devices_here(job, this_host(job.cluster.device)).tasks.front();
  return task.gpus.empty() ? open_cpu(static_cast<int>(task.threads.value())) : open_gpu(task.gpus.front());
}

std::optional<Index> step_of(const Path& model) {
  Metadata metadata = SafetensorsReader(model).metadata();
  const std::string& text = metadata[kStepMetadata];
  Index step = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), step).ec != std::errc{}) return std::nullopt;
  return step;
}

}  // namespace

TrainedModel::TrainedModel(const RunFolder& folder, const Settings& overrides, Console& console)
    : job_(job_in(folder, overrides)),
      vocabulary_(Vocabulary::load(folder.vocabulary())),
      blueprint_(language_blueprint(job_, vocabulary_.size())),
      layout_(blueprint_),
      device_(device_for(job_)),
      shard_(*device_, layout_, layout_.every_piece(), 0),
      parameters_(shard_) {
  const RunRecord record = folder.read_record().value_or(RunRecord{});
  const Checkpoints checkpoints(folder.checkpoints(), record.job, record.fingerprint);
  const bool exported = fs::exists(folder.model());
  const std::optional<Index> exported_step = exported ? step_of(folder.model()) : std::nullopt;
  // Weights that do not say their step were put there by the user, and are wanted.
  if (!exported || (exported_step && checkpoints.newest_step() > exported_step)) {
    if (const auto checkpoint =
            checkpoints.newest([&](const std::string& warning) { console.warn(warning); })) {
      step_ = checkpoint->step;
      console.say(fmt::format("the run is not finished, so this uses its checkpoint of step {}", step_));
      load_shard(shard_, checkpoints.files(*checkpoint));
      return;
    }
  }
  if (!exported) {
    throw UsageError("{} has no model and no checkpoint yet; run its `congru train` command to the end",
                     folder.root().string());
  }
  step_ = exported_step.value_or(0);
  check_model_file(blueprint_, folder.model());
  import_weights(shard_, folder.model());
}

}  // namespace congru
