#include "job/model_info.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"

namespace congru {

void Workload::need(Use use) {
  if (std::ranges::find(uses, use) == uses.end()) uses.push_back(use);
}

ParameterId ModelInfo::find(std::string_view name) const {
  const auto found = std::ranges::find(parameters, name, &ParameterSpec::name);
  if (found == parameters.end()) throw Error("the model has no parameter {}", name);
  return found - parameters.begin();
}

Index ModelInfo::trained_weights() const {
  Index count = 0;
  for (const ParameterSpec& parameter : parameters) count += parameter.trained() ? parameter.size() : 0;
  return count;
}

void ModelInfo::freeze(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    // A layer's name, such as "gru", stands for all its parameters.
    const auto matches = [&](const std::string& name) {
      return !name.empty() &&
             (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 || name.starts_with(pattern + "."));
    };
    std::vector<std::string> names;
    bool found = false;
    for (ParameterSpec& spec : parameters) {
      if (!spec.exported()) continue;
      names.push_back(spec.name);
      if (matches(spec.name) || matches(spec.alias)) found = spec.frozen = true;
    }
    if (!found)
      throw UsageError("model.frozen has \"{}\", which matches no parameter; the model's parameters are {}",
                       pattern, fmt::join(names, ", "));
  }
  if (trained_weights() == 0)
    throw UsageError("model.frozen matches every parameter, so there is nothing to train; leave one out");
}

void ModelInfo::keep_tables_in_bf16() {
  for (ParameterSpec& spec : parameters) spec.is_bf16 = spec.storage == Storage::kRows;
  if (std::ranges::none_of(parameters, &ParameterSpec::is_bf16))
    throw UsageError(
        "model.storage is for row-sparse tables, and this model has none; set model.sparse, and for a tied "
        "table model.samples, or leave model.storage out");
}

}  // namespace congru
