#include "scheduler/program/declarations.h"

#include <fmt/format.h>

#include "saves/old_formats.h"

namespace congru {
namespace {

std::string settings_of(const OwnRule& rule) {
  const Optimizer& own = rule.optimizer;
  return fmt::format(
      "rate factor {}, momentum {}, weight_decay {}, dampening {}, nesterov {}, betas {} and {}, epsilon {}, "
      "rate_decay {}, initial_accumulator {}, maximize {}, decoupled {}",
      rule.rate_factor, own.momentum, own.weight_decay, own.dampening, own.nesterov, own.beta1, own.beta2,
      own.rule(1, 0, 0).epsilon, own.rate_decay, own.initial_accumulator, own.maximize, own.decoupled);
}

std::string key_of(std::string_view kind, const std::string& name) {
  return fmt::format("{}\"{}\"", kind, without_compiler_prefix(name));
}

}  // namespace

Declare with_own_rules(Declare declare) {
  for (ParameterSpec& spec : declare.model_info.parameters) spec.rule = spec.rule_or(declare.train.optimizer);
  return declare;
}

Description describe(const Schema& schema) {
  Description description;
  for (const auto& [name, parameter] : schema) {
    description[key_of("the parameter ", name)] = shape_in_words(parameter);
    description[key_of("the rule of ", name)] = parameter.rule;
  }
  return description;
}

Description describe_all(const Declare& declare) {
  const TrainSpec& train = declare.train;
  Description description = describe(schema_of(declare.model_info, train.optimizer));
  for (const auto& [name, value] : {std::pair{"rate", train.rate},
                                    {"momentum", train.optimizer.momentum},
                                    {"weight_decay", train.optimizer.weight_decay},
                                    {"clip", train.clip},
                                    {"staleness", train.staleness},
                                    {"seed", declare.follows_seed ? -1 : train.seed}})
    description[fmt::format("the option {}", name)] = fmt::format("{}", value);
  for (const ParameterSpec& spec : declare.model_info.parameters) {
    description[fmt::format("the starting bound of \"{}\"", spec.name)] = fmt::format("{}", spec.bound);
    if (spec.by_rows())
      description[fmt::format("the storage of \"{}\"", spec.name)] = spec.is_bf16 ? "bf16" : "fp32";
    if (spec.rule)
      description[fmt::format("the setting of the rule of \"{}\"", spec.name)] = settings_of(*spec.rule);
    if (const std::optional<AnyId>& limits = spec.any_id) {
      description[fmt::format("the limit of \"{}\"", spec.name)] =
          fmt::format("min_count {}, max_rows {}, max_idle_steps {}", limits->min_count, limits->max_rows,
                      limits->max_idle_steps);
    }
  }
  return description;
}

Description describe_rates(const Declare& declare) {
  Description description;
  for (const ParameterSpec& spec : declare.model_info.parameters) {
    if (spec.rule && !spec.rule->optimizer.is_plain_sum())
      description[key_of("the rate of ", spec.name)] =
          fmt::format("{}", spec.rule->rate_factor * declare.train.rate);
  }
  return description;
}

std::optional<std::string> difference(const Description& one, std::string_view its_name,
                                      const Description& other, std::string_view other_name) {
  if (one == other) return std::nullopt;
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
