#include "saves/schema.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "saves/old_formats.h"

namespace congru {

// NOLINTNEXTLINE: the library's macro.
NLOHMANN_JSON_SERIALIZE_ENUM(SavedParameter::Kind, {{SavedParameter::kDense, "dense"},
                                                    {SavedParameter::kTable, "table"},
                                                    {SavedParameter::kAnyId, "any_id"}})

namespace {

std::string name_of(const Optimizer& optimizer) {
  constexpr std::array kRules{"sgd", "adam", "adagrad", "adadelta", "add", "assign", "row-wise adagrad"};
  const bool with_momentum = optimizer.kind == OptimizerKind::kSgd && optimizer.moments() > 0;
  return with_momentum ? "sgd with momentum" : kRules.at(static_cast<std::size_t>(optimizer.kind));
}

}  // namespace

Schema schema_of(const ModelInfo& model_info, const Optimizer& rule) {
  Schema schema;
  for (const ParameterSpec& spec : model_info.parameters) {
    const auto kind = spec.any_id                               ? SavedParameter::kAnyId
                      : spec.by_rows() && !spec.has_fixed_shape ? SavedParameter::kTable
                                                                : SavedParameter::kDense;
    schema[without_compiler_prefix(spec.name)] = {
        kind,
        spec.rows(),
        spec.cols(),
        spec.trained() ? name_of(spec.rule_or(rule).optimizer) : "none",
        spec.form.value_or(TensorForm{spec.shape}),
        spec.by_rows(),
        spec.exported(),
        spec.is_bf16};
  }
  return schema;
}

ModelInfo model_info_of(const Schema& schema) {
  ModelInfo model_info;
  for (const auto& [name, saved] : schema) {
    model_info.parameters.push_back(
        {name, {saved.rows, saved.columns}, saved.by_rows ? Storage::kRows : Storage::kDense});
    if (saved.kind == SavedParameter::kAnyId) model_info.parameters.back().any_id = AnyId{};
  }
  return model_info;
}

void to_json(nlohmann::json& json, const SavedParameter& parameter) {
  json = {{"kind", parameter.kind},      {"rows", parameter.rows},        {"columns", parameter.columns},
          {"rule", parameter.rule},      {"shape", parameter.form.shape}, {"type", parameter.form.type},
          {"by_rows", parameter.by_rows}};
  if (!parameter.form.aliases.empty()) json["aliases"] = parameter.form.aliases;
  if (!parameter.is_weight) json["carried"] = true;
  if (parameter.is_bf16) json["storage"] = "bf16";
}

void from_json(const nlohmann::json& json, SavedParameter& parameter) {
  parameter = {
      json.at("kind"),
      json.at("rows"),
      json.at("columns"),
      json.at("rule"),
      {json.at("shape").get<Shape>(), json.at("type"), json.value("aliases", std::vector<std::string>{})},
      json.at("by_rows"),
      !json.value("carried", false),
      json.value("storage", "") == "bf16"};
}

Fit fit_of(const std::string& name, const Schema& declared, const Schema& saved) {
  if (!declared.contains(name) || !saved.contains(name)) return Fit::kNone;
  const SavedParameter& now = declared.at(name);
  const SavedParameter& then = saved.at(name);
  const bool has_grown =
      now.kind == SavedParameter::kTable && then.kind == SavedParameter::kTable && now.rows > then.rows;
  if (now.columns != then.columns || (now.rows != then.rows && !has_grown)) return Fit::kNone;
  return now.rule == then.rule ? Fit::kWhole : Fit::kWithoutState;
}

std::string shape_in_words(const SavedParameter& parameter) {
  if (parameter.kind == SavedParameter::kAnyId)
    return fmt::format("a table for any id, {} wide", parameter.columns);
  return fmt::format("{}, {} x {}", parameter.kind == SavedParameter::kTable ? "a table" : "dense",
                     parameter.rows, parameter.columns);
}

}  // namespace congru
