#include "job/stored_job.h"

#include "base/error.h"
#include "job/job_file.h"
#include "job/keys.h"

namespace congru {
namespace {

// A key that is added, and whose default changes what a job does, needs a line here. A kind's own
// keys need none, since their values in KindRules are those of before.
constexpr const char* kAbsentKeys = R"(
[data]
# Format 1 lacks these.
holdout_rows = "last"
replay = 0
normalize = "none"
header = true
bleu = "auto"
# Formats 1 and 2 lack the rest.
accept = "all"
history = "last"
spaces = "collapse"
ties = "rows"
)";

}  // namespace

Settings with_absent_keys(Settings stored) {
  Settings absent;
  absent.add_text(kAbsentKeys, kRecordedJob, "/");
  stored.add_below(absent);
  return stored;
}

Settings saved_model_settings(const Path& job_file) {
  Settings saved;
  saved.add_file(job_file);
  saved = with_absent_keys(std::move(saved));
  Settings settings;
  for (const Setting& setting : saved.all()) {
    const bool placed =
        setting.key.starts_with("cluster.") || setting.key == "hosts" || setting.key == "rules";
    // Having had no checks says nothing of the files that come now.
    const bool unchecked =
        setting.key == "data.accept" && std::holds_alternative<std::string>(setting.value.content);
    if (!placed && !unchecked && setting.key != "train.precision") settings.add(setting);
  }
  return settings;
}

Settings resumed_settings(Kinds kinds, const Settings& earlier, Settings given, const Path& folder) {
  Job job = resolve_job(kinds, earlier, Files::kMayBeGone);
  // By itself, since a changed key may not go with the others.
  Job changed = job;
  if (given.has("model.kind")) changed.model.kind = kind_in(given, kinds).name;
  for (const Key& key : keys_of(changed)) {
    if (const Setting* own = given.find(key.name); own != nullptr && key.on_resume == OnResume::kRefused)
      key.read(*own);
  }
  check_resumable(job, changed, given, folder);
  // Formats 1 and 2 have the decay that was chosen for the last epochs by those epochs' numbers.
  TrainSpec& train = job.train;
  if (!given.has("train.decay") && given.has("train.epochs") && !train.steps && train.decay == 0.5 &&
      train.epochs > 2 && train.decay_after == train.epochs - std::min<Index>(3, train.epochs / 2))
    train.decay_after -= train.epochs;
  Settings settled;
  for (const Key& key : keys_of(job)) {
    if (key.on_resume == OnResume::kRefused || key.on_resume == OnResume::kMayChange)
      settled.add_override(fmt::format("{}={}", key.name, key.spell()), kRecordedJob);
  }
  given.add_below(settled);
  return given;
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
