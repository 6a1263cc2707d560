#include "saves/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/error.h"
#include "base/version.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

constexpr std::string_view kFolderPrefix = "step-";
// It tells a checkpoint that a crash has cut short from one that has lost its manifest. An empty folder needs
// no sync.
constexpr const char* kUnfinished = "unfinished";

}  // namespace

Checkpoints::Checkpoints(Path folder, std::string job, std::string fingerprint, Schema schema)
    : folder_(std::move(folder)),
      job_(std::move(job)),
      fingerprint_(std::move(fingerprint)),
      schema_(std::move(schema)) {}

Path Checkpoints::folder_of(Index step) const {
  return folder_ / fmt::format("{}{:08}", kFolderPrefix, step);
}

std::vector<Index> Checkpoints::steps_newest_first() const {
  std::vector<Index> steps;
  for (const std::string& name : files_->names_in(folder_)) {
    if (!name.starts_with(kFolderPrefix)) continue;
    Index step = 0;
    std::from_chars(name.data() + kFolderPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && folder_of(step).filename() == name) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

Checkpoint Checkpoints::read_manifest(Index step) const {
  if (!is_finished(step)) throw DamagedSave("it has no {}, so it was never finished", kManifest);
  const Path path = folder_of(step) / kManifest;
  Checkpoint checkpoint = parse_manifest(files_->read(path), path);
  if (checkpoint.step != step) throw DamagedSave("it is of step {}", checkpoint.step);
  if (!fingerprint_.empty() && checkpoint.fingerprint != fingerprint_)
    throw DamagedSave("it was trained on other data");
  return checkpoint;
}

std::optional<Checkpoint> Checkpoints::sound_manifest(Index step) const {
  try {
    return read_manifest(step);
  } catch (const DamagedSave&) {
    return std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  } catch (const Error&) {
    if (is_finished(step)) throw;
    return std::nullopt;
  }
}

void Checkpoints::check_file(const ShardFile& file, Check check) const {
  const ShardReader reader(files_, path_of(file));
  if (reader.checksum() != file.checksum) throw DamagedSave("{} does not match its checksum", file.name);
  if (check == Check::kEverything) reader.check_every_block();
}

void Checkpoints::naming_damage(Index step, const std::function<void()>& action) const try {
  retrying_if_stale(action);
} catch (const DamagedSave& damage) {
  throw DamagedSave("the checkpoint {} is damaged: {}", folder_of(step).string(), damage.what());
}

Checkpoint Checkpoints::verified(Index step, Check check, Faults& faults) const {
  Checkpoint checkpoint;
  naming_damage(step, [&] {
    checkpoint = read_manifest(step);
    if (check == Check::kManifestOnly) return;
    for (const std::vector<ShardFile>& chain : checkpoint.shards) {
      for (const ShardFile& file : chain) {
        try {
          if (!faults.contains(path_of(file))) check_file(file, check);
        } catch (const DamagedSave& damage) {
          faults[path_of(file)] = damage.what();
        }
        const std::optional<std::string>& fault = faults[path_of(file)];
        if (fault && file.step == step) throw DamagedSave("{}", *fault);
        if (fault)
          throw DamagedSave("it is a delta, and needs {}, where {}", folder_of(file.step).filename().string(),
                            *fault);
      }
    }
  });
  return checkpoint;
}

bool Checkpoints::is_finished(Index step) const { return files_->exists(folder_of(step) / kManifest); }

std::optional<Checkpoint> Checkpoints::newest(const Warn& warn, Check check,
                                              const std::function<void(const Checkpoint&)>& use) const {
  const std::vector<Index> steps = steps_newest_first();
  Faults faults;
  for (const Index step : steps) {
    if (!is_finished(step)) continue;
    try {
      std::shared_ptr<void> hold = files_->hold(folder_of(step) / kManifest);
      if (!hold) continue;
      Checkpoint checkpoint = verified(step, check, faults);
      checkpoint.hold = std::move(hold);
      if (use) naming_damage(step, [&] { use(checkpoint); });
      return checkpoint;
    } catch (const DamagedSave& damage) {
      if (is_finished(step)) warn(fmt::format("{}; going back to the one before it", damage.what()));
    } catch (const Error&) {
      if (is_finished(step)) throw;
    }
  }
  // A run may have replaced them all meanwhile.
  return steps == steps_newest_first() ? std::nullopt : newest(warn, check, use);
}

std::optional<Checkpoint> Checkpoints::newest_to_resume(const Warn& warn, Check check) const {
  Faults faults;
  for (const Index step : steps_newest_first()) {
    // A crash has cut it short.
    if (!is_finished(step) && (files_->exists(folder_of(step) / kUnfinished) || !has_every_shard(step)))
      continue;
    try {
      return verified(step, check, faults);
    } catch (const DamagedSave& damage) {
      warn(fmt::format("{}; going back to the one before it, or to the start", damage.what()));
      set_aside(step);
    }
  }
  return std::nullopt;
}

bool Checkpoints::has_every_shard(Index step) const try {
  std::vector<std::string> names;
  for (const std::string& name : files_->names_in(folder_of(step))) {
    if (name == old_shard_name(0)) return true;
    if (name.ends_with(".safetensors") && !ShardReader(files_, folder_of(step) / name).is_of_old_format())
      names.push_back(name);
  }
  return !names.empty() && names[0].find(fmt::format("-of-{}-", names.size())) != std::string::npos;
} catch (const DamagedSave&) {
  return false;
}

void Checkpoints::set_aside(Index step) const {
  Path aside = folder_ / ("damaged-" + folder_of(step).filename().string());
  while (files_->exists(aside)) aside += "+";
  files_->remove_folder(folder_of(step) / kUnfinished);  // Object storage moves only files.
  files_->rename_folder(folder_of(step), aside);
}

std::map<Index, Checkpoint> Checkpoints::all() const {
  std::map<Index, Checkpoint> found;
  for (const Index step : steps_newest_first()) {
    if (std::optional<Checkpoint> checkpoint = sound_manifest(step)) found[step] = std::move(*checkpoint);
  }
  return found;
}

std::optional<std::string> Checkpoints::damage_of(Index step) const {
  try {
    Faults faults;
    verified(step, Check::kEverything, faults);
    return std::nullopt;
  } catch (const DamagedSave& damage) {
    return damage.what();
  }
}

std::map<Index, std::optional<std::string>> Checkpoints::damage_of_each(Check check) const {
  std::map<Index, std::optional<std::string>> found;
  Faults faults;
  for (const Index step : steps_newest_first()) {
    try {
      verified(step, check, faults);
      found[step];
    } catch (const DamagedSave& damage) {
      if (is_finished(step)) found[step] = damage.what();
    } catch (const Error&) {
      if (is_finished(step)) throw;
    }
  }
  return found;
}

Checkpoint Checkpoints::best_of(const Checkpoint& last, Check check) const {
  if (!last.best_so_far.kept || last.best_so_far.best_step == last.step) return last;
  try {
    Faults faults;
    return verified(last.best_so_far.best_step, check, faults);
  } catch (const DamagedSave& damage) {
    throw UsageError(
        "{}, and train.keep needs it, since it has the best weights so far; restore it, or delete {} to "
        "train again from the start",
        damage.what(), folder_.string());
  }
}

std::optional<Index> Checkpoints::newest_step() const {
  for (const Index step : steps_newest_first()) {
    if (is_finished(step)) return step;
  }
  return std::nullopt;
}

SavedFiles Checkpoints::files(const Checkpoint& checkpoint) const {
  SavedFiles paths;
  for (const std::vector<ShardFile>& chain : checkpoint.shards) {
    paths.emplace_back();
    for (const ShardFile& file : chain) paths.back().push_back(path_of(file));
  }
  return paths;
}

// Each shard decides for itself when its chain is long enough. Once none of them reaches back to the base,
// all begin anew, so that the checkpoints before can go.
std::optional<Checkpoint> Checkpoints::parent_for(Index step, Index shards) const {
  const std::optional<Index> newest = newest_step();
  std::optional<Checkpoint> parent = newest && *newest < step ? sound_manifest(*newest) : std::nullopt;
  if (!parent || !parent->schema || std::ssize(parent->shards) != shards) return std::nullopt;
  const auto reaches_base = [&](const auto& chain) { return chain.front().step == parent->base(); };
  if (std::ranges::none_of(parent->shards, reaches_base)) return std::nullopt;
  std::map<Index, std::vector<std::string>> names;
  for (const std::vector<ShardFile>& chain : parent->shards) {
    for (const ShardFile& file : chain) {
      if (!names.contains(file.step)) names[file.step] = files_->names_in(folder_of(file.step));
      if (std::ranges::count(names[file.step], file.name) == 0) return std::nullopt;
    }
  }
  return parent;
}

void Checkpoints::begin(Checkpoint& checkpoint, Index shards, bool may_be_delta) const {
  remove(checkpoint.step);
  files_->make_folder(folder_of(checkpoint.step) / kUnfinished);
  checkpoint.job = job_;
  checkpoint.fingerprint = fingerprint_;
  checkpoint.schema = schema_;
  checkpoint.version = version();
  checkpoint.shards.assign(shards, {});
  if (const auto parent = may_be_delta ? parent_for(checkpoint.step, shards) : std::nullopt) {
    checkpoint.shards = parent->shards;
    checkpoint.parent = {parent->step, digest_of(parent->digests), parent->base()};
  }
  const unsigned attempt = std::random_device()();
  for (Index shard = 0; shard < shards; ++shard)
    checkpoint.shards[shard].push_back(
        {checkpoint.step, fmt::format("shard-{}-of-{}-{:08x}.safetensors", shard, shards, attempt)});
}

void Checkpoints::finish(const Checkpoint& checkpoint) const {
  for (const Path& folder : {folder_of(checkpoint.step), folder_}) files_->sync_folder(folder);
  commit(checkpoint);
  try {
    files_->remove_folder(folder_of(checkpoint.step) / kUnfinished);
  } catch (const std::exception&) {
    // Beside a manifest it means nothing.
  }
}

void Checkpoints::abandon(Index step) const noexcept {
  try {
    files_->remove_folder(folder_of(step));
  } catch (const std::exception&) {
    // It has no manifest, so it is never loaded, and a later checkpoint removes it.
  }
}

void Checkpoints::commit(const Checkpoint& checkpoint) const {
  files_->write_atomically(folder_of(checkpoint.step) / kManifest, manifest_of(checkpoint));
}

// A delta is newer than all that it needs, so a crash on the way leaves none without its chain.
void Checkpoints::keep_only(const std::set<Index>& steps) const {
  const std::vector<Index> present = steps_newest_first();
  Index oldest_needed = std::numeric_limits<Index>::max();
  std::set<Index> bases;
  const auto count_kept = std::ranges::count_if(present, [&](Index step) { return steps.contains(step); });
  for (const Index step : present) {
    if (step >= oldest_needed) continue;
    const std::optional<Checkpoint> checkpoint = sound_manifest(step);
    if (!checkpoint && steps.contains(step) && is_finished(step)) return;
    if (!checkpoint) {
      if (!steps.contains(step) && !is_finished(step)) remove(step);
      continue;
    }
    const bool lacks_fallback = count_kept > 1 && bases.size() == 1 && *steps.begin() >= *bases.begin();
    const bool is_wanted = steps.contains(step) || (lacks_fallback && !checkpoint->parent);
    if (is_wanted) bases.insert(checkpoint->base());
    if (is_wanted || !files_->remove_unless_held(folder_of(step) / kManifest)) {
      oldest_needed = checkpoint->base();
    } else {
      files_->remove_folder(folder_of(step));
    }
  }
}

void Checkpoints::remove(Index step) const {
  if (!files_->exists(folder_of(step))) return;
  files_->remove_file(folder_of(step) / kManifest);
  files_->remove_folder(folder_of(step));
}

}  // namespace congru
