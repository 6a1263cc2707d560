#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "job/keys.h"
#include "launch/commands/commands.h"
#include "runtime/prediction/trained_model.h"
#include "saves/old_formats.h"
#include "saves/saved_folder.h"

namespace congru {
namespace {

using Json = nlohmann::ordered_json;
using Damage = std::map<Index, std::optional<std::string>>;

Json list_checkpoints(const Checkpoints& folder, const Damage& damage) {
  const std::map<Index, Checkpoint> readable = folder.all();
  Json all = Json::array();
  for (const auto& [number, fault] : damage) {
    Json& one = all.emplace_back(Json{{"name", folder.folder_of(number).filename().string()}});
    if (const auto found = readable.find(number); found != readable.end()) {
      const Checkpoint& checkpoint = found->second;
      one["step"] = facts_of(checkpoint).step;
      one["delta"] = checkpoint.parent.has_value();
      if (checkpoint.schema)
        one.update(Json{{"bytes", checkpoint.bytes()}, {"digest", digest_of(checkpoint.digests)}});
      if (checkpoint.parent) one["parent_digest"] = checkpoint.parent->digest;
    }
    if (fault) one["damage"] = *fault;
  }
  return all;
}

Json list_parameters(const Checkpoint& checkpoint) {
  Json all = Json::object();
  for (const auto& [name, digest] : checkpoint.digests) {
    if (holds_low_bits(name)) continue;
    const SavedParameter& parameter = checkpoint.schema.value().at(name);
    const bool is_for_any_id = parameter.kind == SavedParameter::kAnyId;
    const Index rows = is_for_any_id ? digest.rows : parameter.rows;
    all[name] = {{"kind", is_for_any_id                              ? "table for any id"
                          : parameter.kind == SavedParameter::kTable ? "table"
                                                                     : "dense"},
                 {"shape", is_for_any_id ? Shape{rows, parameter.columns} : parameter.form.shape},
                 {"type", parameter.form.type},
                 {"rows", rows},
                 {"storage", parameter.is_bf16 ? "bf16" : "fp32"},
                 {"bytes", rows * parameter.columns *
                               bytes_of(parameter.is_bf16 ? ElementType::kBf16 : ElementType::kF32)},
                 {"rule", parameter.rule},
                 {"digest", fmt::format("{:016x}", digest.sum)}};
  }
  return all;
}

Json what_the_bits_depend_on(const Checkpoint& checkpoint, const Path& folder) {
  RunFacts facts = facts_of(checkpoint);
  std::string hardware = listed({checkpoint.hardware.begin(), checkpoint.hardware.end()});
  if (const auto record =
          checkpoint.is_of_program() || is_url(folder) ? std::nullopt : RunFolder(folder).read_record()) {
    const TrainSpec train = resolve_job(record->settings(), Files::kMayBeGone).train;
    facts.seed = train.seed;
    facts.slices = train.slices;
    hardware = record->hardware;
  }
  Json all = Json::object();
  if (facts.seed) all["seed"] = *facts.seed;
  if (facts.slices) all["slices"] = *facts.slices;
  if (!checkpoint.version.empty()) all["version"] = checkpoint.version;
  if (!hardware.empty()) all["hardware"] = hardware;
  return all;
}

std::string text_in(const Json& fields, const char* key) {
  if (!fields.contains(key)) return "";
  return fields.at(key).is_string() ? fields.at(key).get<std::string>() : fields.at(key).dump();
}

std::string in_words(const Json& report) {
  Cells checkpoints{{"checkpoint", "step", "kind", "size", "digest"}};
  for (const Json& one : report.at("checkpoints"))
    checkpoints.push_back({one.at("name"), text_in(one, "step"),
                           one.contains("damage") ? "damaged"
                           : one.at("delta")      ? "delta"
                                                  : "whole",
                           one.contains("bytes") ? in_units(one.at("bytes")) : "", text_in(one, "digest")});
  std::vector<std::string> conditions;
  for (const auto& [key, value] : report.at("depends_on").items())
    conditions.push_back(key + ": " + text_in(report.at("depends_on"), key.c_str()));
  Cells parameters{{"parameter", "kind", "shape", "rows", "weights", "rule"}};
  for (const auto& [name, one] : report.at("parameters").items())
    parameters.push_back({name, one.at("kind"),
                          fmt::to_string(fmt::join(one.at("shape").get<Shape>(), " x ")),
                          with_separators(one.at("rows")), in_units(one.at("bytes")), one.at("rule")});
  return fmt::format(
      "{}\n\nstep {} has the digest {}\nthe same bits need the same job and data, and {}\n\n{}",
      aligned(checkpoints), text_in(report, "step"), text_in(report, "digest"), fmt::join(conditions, "; "),
      aligned(parameters));
}

}  // namespace

int inspect_command(const Path& folder, bool verify, bool json) {
  Console console;
  const Checkpoints checkpoints = checkpoints_in(folder);
  const Damage damage = checkpoints.damage_of_each(verify ? Check::kEverything : Check::kHeaders);
  bool is_sound = true;
  for (const auto& [number, fault] : damage) {
    if (fault) console.warn(*fault);
    is_sound &= !fault;
  }
  std::optional<Checkpoint> newest =
      checkpoints.newest([](const std::string& /*told*/) {}, Check::kHeaders,
                         [&](const Checkpoint& one) {
                           if (damage.contains(one.step) && damage.at(one.step))
                             throw DamagedSave("as was found");
                         });
  if (!newest) throw Error("no checkpoint in {} is sound; restore it from a copy", folder.string());
  // An old format has no digests, so they come from the values.
  if (verify || !newest->schema) {
    const SavedFolder saved(folder, options_for_saves(folder, true), [&](const std::string& warning) {
      if (std::exchange(is_sound, false)) console.warn(warning);
    });
    if (is_sound || !newest->schema) newest = saved.current()->checkpoint();
  }
  const Json report{{"step", facts_of(*newest).step},
                    {"digest", digest_of(newest->digests)},
                    {"depends_on", what_the_bits_depend_on(*newest, folder)},
                    {"parameters", list_parameters(*newest)},
                    {"checkpoints", list_checkpoints(checkpoints, damage)}};
  print_result(json ? report.dump(-1, ' ', false, Json::error_handler_t::replace) : in_words(report));
  if (verify && !is_sound)
    throw Error("{} has a damaged checkpoint; the newest sound one is of step {}", folder.string(),
                facts_of(*newest).step);
  if (verify) console.say("every byte matches its checksum, and the newest weights match their digest");
  return 0;
}

}  // namespace congru
