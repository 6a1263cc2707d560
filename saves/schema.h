#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "job/model_info.h"

namespace congru {

// What a checkpoint says of one of its parameters.
struct SavedParameter {
  // A kTable may have more rows when it is loaded.
  enum Kind : std::uint8_t { kDense, kTable, kAnyId };

  Kind kind = kDense;
  Index rows = 0;  // With the next, as it is stored.
  Index columns = 0;
  std::string rule;  // It decides which state there is.
  TensorForm form;
  bool by_rows = false;   // It is saved as a table, which a kDense may be too.
  bool is_weight = true;  // Otherwise it is what one step leaves for the next.
  bool is_bf16 = false;
};
using Schema = std::map<std::string, SavedParameter>;  // By name.

// `rule` is for the parameters that have none of their own.
Schema schema_of(const ModelInfo& model_info, const Optimizer& rule);

// Enough to read the weights.
ModelInfo model_info_of(const Schema& schema);

void to_json(nlohmann::json& json, const SavedParameter& parameter);
void from_json(const nlohmann::json& json, SavedParameter& parameter);

// How a parameter compares with a save's.
enum class Fit { kWhole, kWithoutState, kNone };
Fit fit_of(const std::string& name, const Schema& declared, const Schema& saved);

// Such as "a table, 3 x 4".
std::string shape_in_words(const SavedParameter& parameter);

}  // namespace congru
