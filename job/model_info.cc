#include "job/model_info.h"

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

}  // namespace congru
