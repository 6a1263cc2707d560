#include "saves/manifest.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 3;

std::string checksum_of(Json manifest) {
  manifest.erase("checksum");
  return Checksum().add(manifest.dump()).digest();
}

Json checked_json(const std::string& text, const Path& path) {
  // Copying and printing JSON recurse, so a deep one would overflow the stack.
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    constexpr int kDeepest = 16;
    if (depth > kDeepest) throw DamagedSave("{} cannot be read", kManifest);
    return true;
  };
  auto manifest = Json::parse(text, shallow);
  if (const int format = manifest.at("format"); format > kFormat) {
    throw UsageError("{} has format {}, but this congru reads up to {}; use a newer congru", path.string(),
                     format, kFormat);
  }
  if (manifest.at("checksum") != checksum_of(manifest)) throw DamagedSave("{} was altered", kManifest);
  return manifest;
}

Json json_of(const Score& score) {
  Json fields = {{"loss", score.loss}, {"tokens", score.tokens}};
  if (!score.tallies.empty()) fields["tallies"] = score.tallies;
  return fields;
}

Score score_in(const Json& fields) {
  return {fields.at("loss"), fields.at("tokens"), fields.value("tallies", std::vector<double>{})};
}

void read_scores(const Json& manifest, Checkpoint& checkpoint) {
  for (const Split split : {Split::kValid, Split::kTest}) {
    const Json& made = manifest.at("evaluations");
    if (const auto found = made.find(name_of(split)); found != made.end() && found->at("loss").is_number())
      checkpoint.evaluations[split] = score_in(*found);
  }
  if (const auto best = manifest.find("best"); best != manifest.end())
    checkpoint.best_so_far = {best->at("step"), score_in(best->at("valid")), best->at("without_gain"),
                              best->at("kept")};
}

void read_files(const Json& manifest, Checkpoint& checkpoint) {
  for (const Json& shard : manifest.at("shards")) {
    const std::string old_name = old_shard_name(checkpoint.shards.size());
    std::vector<ShardFile>& files = checkpoint.shards.emplace_back();
    if (shard.is_string()) {
      files.push_back({checkpoint.step, old_name, shard});
      continue;
    }
    for (const Json& file : shard)
      files.push_back({file.at("step"), file.at("name"), file.at("checksum"), file.at("bytes")});
    const auto is_elsewhere = [](const ShardFile& file) { return Path(file.name).filename() != file.name; };
    if (files.empty() || std::ssize(files) > 1 + kMostDeltas || std::ranges::any_of(files, is_elsewhere))
      throw DamagedSave("{} cannot be read", kManifest);
  }
  if (checkpoint.shards.empty()) throw DamagedSave("it lists no shard");
}

void read_parameters(const Json& manifest, Checkpoint& checkpoint) {
  checkpoint.schema = manifest.at("parameters").get<Schema>();
  for (const auto& [name, parameter] : manifest.at("parameters").items()) {
    if (!parameter.contains("digest")) continue;
    const std::string sum = parameter.at("digest");
    Digest& digest = checkpoint.digests[name];
    std::from_chars(sum.data(), sum.data() + sum.size(), digest.sum, 16);
    digest.rows = parameter.value("rows_held", Index{0});
  }
  checkpoint.version = manifest.at("version");
  manifest.at("hardware").get_to(checkpoint.hardware);
  if (const auto parent = manifest.find("parent"); parent != manifest.end())
    checkpoint.parent = {parent->at("step"), parent->at("digest"), parent->at("base")};
}

}  // namespace

Index Checkpoint::bytes() const {
  Index total = 0;
  for (const std::vector<ShardFile>& files : shards) total += files.back().bytes;
  return total;
}

RunFacts facts_of(const Checkpoint& checkpoint) try {
  if (!checkpoint.is_of_program()) return {checkpoint.step, checkpoint.fingerprint + checkpoint.job};
  const auto record = Json::parse(checkpoint.job);
  RunFacts facts{record.at("steps"), record.value("run", "")};
  if (record.contains("seed")) facts.seed = record.at("seed");
  if (record.contains("slices")) facts.slices = record.at("slices");
  facts.is_early = record.value("early", false);
  return facts;
} catch (const Json::exception&) {
  throw DamagedSave("{} cannot be read", kManifest);
}

std::string manifest_of(const Checkpoint& checkpoint) {
  Json manifest = {{"format", kFormat},
                   {"step", checkpoint.step},
                   {"job", checkpoint.job},
                   {"fingerprint", checkpoint.fingerprint},
                   {"version", checkpoint.version},
                   {"hardware", checkpoint.hardware},
                   {"digest", digest_of(checkpoint.digests)},
                   {"parameters", checkpoint.schema.value_or(Schema{})},
                   {"evaluations", Json::object()}};
  for (const auto& [name, digest] : checkpoint.digests) {
    if (!manifest["parameters"].contains(name)) continue;
    manifest["parameters"][name]["digest"] = fmt::format("{:016x}", digest.sum);
    if (digest.rows > 0) manifest["parameters"][name]["rows_held"] = digest.rows;
  }
  for (const std::vector<ShardFile>& files : checkpoint.shards) {
    Json& chain = manifest["shards"].emplace_back();
    for (const auto& [step, name, checksum, bytes] : files)
      chain.push_back({{"step", step}, {"name", name}, {"checksum", checksum}, {"bytes", bytes}});
  }
  if (const auto& parent = checkpoint.parent)
    manifest["parent"] = {{"step", parent->step}, {"digest", parent->digest}, {"base", parent->base}};
  for (const auto& [split, score] : checkpoint.evaluations)
    manifest["evaluations"][name_of(split)] = json_of(score);
  if (const BestSoFar& best_so_far = checkpoint.best_so_far; best_so_far.best_step > 0) {
    manifest["best"] = {{"step", best_so_far.best_step},
                        {"valid", json_of(best_so_far.best)},
                        {"without_gain", best_so_far.without_gain},
                        {"kept", best_so_far.kept}};
  }
  manifest["checksum"] = checksum_of(manifest);
  return manifest.dump(2) + "\n";
}

Checkpoint parse_manifest(const std::string& text, const Path& path) try {
  const Json manifest = checked_json(text, path);
  Checkpoint checkpoint{
      .step = manifest.at("step"), .job = manifest.at("job"), .fingerprint = manifest.at("fingerprint")};
  read_files(manifest, checkpoint);
  read_scores(manifest, checkpoint);
  if (manifest.at("format") == kFormat) read_parameters(manifest, checkpoint);
  return checkpoint;
} catch (const Json::exception&) {
  throw DamagedSave("{} cannot be read", kManifest);
}

}  // namespace congru
