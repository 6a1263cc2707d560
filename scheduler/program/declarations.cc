#include "scheduler/program/declarations.h"

#include <fmt/core.h>

#include <array>

namespace congru {

Description describe_stored(const Declare& declare) {
  constexpr std::array kRules{"sgd", "adam", "adagrad", "adadelta", "add", "assign"};
  const Optimizer& optimizer = declare.train.optimizer;
  const bool with_momentum = optimizer.kind == OptimizerKind::kSgd && optimizer.moments() > 0;
  Description description{{"the rule", with_momentum ? "sgd with momentum"
                                                     : kRules.at(static_cast<std::size_t>(optimizer.kind))}};
  for (const ParameterSpec& spec : declare.model_info.parameters)
    description[fmt::format("the parameter \"{}\"", spec.name)] =
        fmt::format("{}, {} x {}", spec.by_rows() ? "a table" : "dense", spec.rows(), spec.cols());
  return description;
}

Description describe_all(const Declare& declare) {
  const TrainSpec& train = declare.train;
  Description description = describe_stored(declare);
  for (const auto& [name, value] : {std::pair{"rate", train.rate},
                                    {"momentum", train.optimizer.momentum},
                                    {"weight_decay", train.optimizer.weight_decay},
                                    {"clip", train.clip},
                                    {"staleness", train.staleness},
                                    {"seed", train.seed}})
    description[fmt::format("the option {}", name)] = fmt::format("{}", value);
  for (const ParameterSpec& spec : declare.model_info.parameters)
    description[fmt::format("the starting bound of \"{}\"", spec.name)] = fmt::format("{}", spec.bound);
  return description;
}

std::optional<std::string> difference(const Description& one, std::string_view its_name,
                                      const Description& other, std::string_view other_name) {
  Description both = one;
  both.insert(other.begin(), other.end());
  for (const auto& entry : both) {
    const auto in = [&](const Description& description) {
      return description.contains(entry.first) ? description.at(entry.first) : "missing";
    };
    if (in(one) != in(other))
      return fmt::format("{} is {} in {}, but {} in {}", entry.first, in(one), its_name, in(other),
                         other_name);
  }
  return std::nullopt;
}

}  // namespace congru
