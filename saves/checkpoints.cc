#include "saves/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>

#include "base/checksum.h"
#include "base/error.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 3;
constexpr const char* kManifest = "manifest.json";
constexpr std::string_view kFolderPrefix = "step-";

std::string checksum_of(nlohmann::json manifest) {
  manifest.erase("checksum");
  return Checksum().add(manifest.dump()).digest();
}

nlohmann::json read_manifest(const Path& path) {
  if (!has_appeared(path)) throw DamagedSave("it has no {}, so it was never finished", kManifest);
  // Copying and printing JSON recurse, so a deep one would overflow the stack.
  const auto shallow = [](int depth, nlohmann::json::parse_event_t /*event*/,
                          const nlohmann::json& /*value*/) {
    constexpr int kDeepest = 16;
    if (depth > kDeepest) throw DamagedSave("{} cannot be read", kManifest);
    return true;
  };
  auto manifest = nlohmann::json::parse(read_file(path), shallow);
  if (const int format = manifest.at("format"); format > kFormat) {
    throw UsageError("{} has format {}, but this congru reads up to {}; use a newer congru", path.string(),
                     format, kFormat);
  }
  if (manifest.at("checksum") != checksum_of(manifest)) throw DamagedSave("{} was altered", kManifest);
  return manifest;
}

nlohmann::json json_of(const Score& score) {
  nlohmann::json fields = {{"loss", score.loss}, {"tokens", score.tokens}};
  if (!score.tallies.empty()) fields["tallies"] = score.tallies;
  return fields;
}

Score score_in(const nlohmann::json& fields) {
  return {fields.at("loss"), fields.at("tokens"), fields.value("tallies", std::vector<double>{})};
}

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
  if (!has_appeared(folder_)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kFolderPrefix)) continue;
    Index step = 0;
    std::from_chars(name.data() + kFolderPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && folder_of(step) == entry.path()) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

Checkpoint Checkpoints::read(Index step, Check check) const {
  const nlohmann::json manifest = read_manifest(folder_of(step) / kManifest);
  if (manifest.at("step") != step) throw DamagedSave("it is of step {}", manifest.at("step").dump());
  if (manifest.at("fingerprint") != fingerprint_) throw DamagedSave("it was trained on other data");
  Checkpoint checkpoint{.step = step, .checksums = manifest.at("shards")};
  if (manifest.contains("parameters")) checkpoint.schema = manifest.at("parameters").get<Schema>();
  checkpoint.job = manifest.at("job");
  if (checkpoint.checksums.empty()) throw DamagedSave("it lists no shard");
  for (const Split split : {Split::kValid, Split::kTest}) {
    const nlohmann::json& made = manifest.at("evaluations");
    if (const auto found = made.find(name_of(split)); found != made.end() && found->at("loss").is_number()) {
      checkpoint.evaluations[split] = score_in(*found);
    }
  }
  if (const auto best = manifest.find("best"); best != manifest.end())
    checkpoint.best_so_far = {best->at("step"), score_in(best->at("valid")), best->at("without_gain"),
                              best->at("kept")};
  for (std::size_t shard = 0; shard < checkpoint.checksums.size(); ++shard) {
    const std::string name = manifest.contains("files") ? manifest.at("files").at(shard).get<std::string>()
                                                        : old_shard_name(shard);
    const Path path = folder_of(step) / name;
    if (path.filename() != name || !has_appeared(path)) throw DamagedSave("{} is missing", name);
    const ShardReader file(path);
    if (file.checksum() != checkpoint.checksums[shard])
      throw DamagedSave("{} does not match its checksum", name);
    if (check == Check::kEverything) file.check_every_block();
    checkpoint.files.push_back(name);
  }
  return checkpoint;
}

Checkpoint Checkpoints::verified(Index step, Check check) const {
  std::string fault;
  try {
    return retrying_if_stale([&] { return read(step, check); });
  } catch (const DamagedSave& damage) {
    fault = damage.what();
  } catch (const nlohmann::json::exception&) {
    fault = fmt::format("{} cannot be read", kManifest);
  }
  throw DamagedSave("the checkpoint {} is damaged: {}", folder_of(step).string(), fault);
}

bool Checkpoints::is_finished(Index step) const { return has_appeared(folder_of(step) / kManifest); }

std::optional<Checkpoint> Checkpoints::newest(const Warn& warn, Check check) const {
  const std::vector<Index> steps = steps_newest_first();
  for (const Index step : steps) {
    if (!is_finished(step)) continue;
    try {
      File manifest = File::open(folder_of(step) / kManifest);
      if (manifest.lock_for_reading() == File::Lock::kHeldElsewhere) continue;
      auto hold = std::make_shared<HeldFile>(std::move(manifest));
      Checkpoint checkpoint = verified(step, check);
      checkpoint.hold = std::move(hold);
      return checkpoint;
    } catch (const DamagedSave& damage) {
      if (is_finished(step)) warn(fmt::format("{}; going back to the one before it", damage.what()));
    } catch (const Error&) {
      if (is_finished(step)) throw;
    }
  }
  // A run may have replaced them all meanwhile.
  return steps == steps_newest_first() ? std::nullopt : newest(warn, check);
}

std::optional<Checkpoint> Checkpoints::newest_to_resume(const Warn& warn, Check check) const {
  for (const Index step : steps_newest_first()) {
    // A crash has cut it short.
    if (!is_finished(step) && !has_every_shard(step)) continue;
    try {
      return verified(step, check);
    } catch (const DamagedSave& damage) {
      warn(fmt::format("{}; going back to the one before it, or to the start", damage.what()));
      set_aside(step);
    }
  }
  return std::nullopt;
}

bool Checkpoints::has_every_shard(Index step) const try {
  if (has_appeared(folder_of(step) / old_shard_name(0))) return true;
  std::vector<std::string> names;
  for (const Path& path : fs::directory_iterator(folder_of(step))) {
    if (path.extension() == ".safetensors" && !ShardReader(path).is_of_old_format())
      names.push_back(path.filename());
  }
  return !names.empty() && names[0].find(fmt::format("-of-{}-", names.size())) != std::string::npos;
} catch (const DamagedSave&) {
  return false;
}

void Checkpoints::set_aside(Index step) const {
  Path aside = folder_ / ("damaged-" + folder_of(step).filename().string());
  while (has_appeared(aside)) aside += "+";
  rename_path(folder_of(step), aside);
}

std::map<Index, std::string> Checkpoints::jobs() const {
  std::map<Index, std::string> found;
  for (const Index step : steps_newest_first()) {
    try {
      found[step] = read_manifest(folder_of(step) / kManifest).at("job");
    } catch (const std::exception&) {
      found.erase(step);
    }
  }
  return found;
}

std::optional<std::string> Checkpoints::damage_of(Index step) const {
  try {
    verified(step);
    return std::nullopt;
  } catch (const DamagedSave& damage) {
    return damage.what();
  }
}

Checkpoint Checkpoints::best_of(const Checkpoint& last) const {
  if (!last.best_so_far.kept || last.best_so_far.best_step == last.step) return last;
  try {
    return verified(last.best_so_far.best_step);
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

std::vector<std::string> Checkpoints::files(const Checkpoint& checkpoint) const {
  std::vector<std::string> paths;
  for (const std::string& name : checkpoint.files) paths.push_back(folder_of(checkpoint.step) / name);
  return paths;
}

void Checkpoints::begin(Checkpoint& checkpoint, Index shards) const {
  remove(checkpoint.step);
  fs::create_directories(folder_of(checkpoint.step));
  const unsigned attempt = std::random_device()();
  checkpoint.files.clear();
  for (Index shard = 0; shard < shards; ++shard)
    checkpoint.files.push_back(fmt::format("shard-{}-of-{}-{:08x}.safetensors", shard, shards, attempt));
}

void Checkpoints::finish(const Checkpoint& checkpoint) const {
  for (const Path& folder : {folder_of(checkpoint.step), folder_}) sync_folder(folder);
  commit(checkpoint);
}

void Checkpoints::abandon(Index step) const noexcept {
  try {
    remove_folder(folder_of(step));
  } catch (const std::exception&) {
    // It has no manifest, so it is never loaded, and a later checkpoint removes it.
  }
}

void Checkpoints::commit(const Checkpoint& checkpoint) const {
  nlohmann::json manifest = {{"format", kFormat},
                             {"step", checkpoint.step},
                             {"job", job_},
                             {"fingerprint", fingerprint_},
                             {"parameters", schema_},
                             {"files", checkpoint.files},
                             {"shards", checkpoint.checksums},
                             {"evaluations", nlohmann::json::object()}};
  for (const auto& [split, score] : checkpoint.evaluations) {
    manifest["evaluations"][name_of(split)] = json_of(score);
  }
  if (const BestSoFar& best_so_far = checkpoint.best_so_far; best_so_far.best_step > 0) {
    manifest["best"] = {{"step", best_so_far.best_step},
                        {"valid", json_of(best_so_far.best)},
                        {"without_gain", best_so_far.without_gain},
                        {"kept", best_so_far.kept}};
  }
  manifest["checksum"] = checksum_of(manifest);
  write_atomically(folder_of(checkpoint.step) / kManifest, manifest.dump(2) + "\n");
}

void Checkpoints::keep_only(const std::set<Index>& steps) const {
  const std::map<Index, std::string> readable = jobs();
  for (const Index other : steps_newest_first()) {
    if (steps.contains(other)) continue;
    if (is_finished(other)) {
      if (!readable.contains(other)) continue;
      File manifest = File::update(folder_of(other) / kManifest);
      if (manifest.lock(0) == File::Lock::kHeldElsewhere) continue;
      fs::remove(manifest.path());
    }
    remove(other);
  }
}

void Checkpoints::remove(Index step) const {
  if (!has_appeared(folder_of(step) / ".")) return;
  fs::remove(folder_of(step) / kManifest);
  remove_folder(folder_of(step));
}

}  // namespace congru
