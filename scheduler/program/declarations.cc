#include "scheduler/program/declarations.h"

#include <fmt/format.h>

#include <array>
#include <regex>

namespace congru {
namespace {

// With what decides which state it keeps.
std::string name_of(const Optimizer& optimizer) {
  constexpr std::array kRules{"sgd", "adam", "adagrad", "adadelta", "add", "assign", "row-wise adagrad"};
  const bool with_momentum = optimizer.kind == OptimizerKind::kSgd && optimizer.moments() > 0;
  return with_momentum ? "sgd with momentum" : kRules.at(static_cast<std::size_t>(optimizer.kind));
}

std::string settings_of(const OwnRule& rule) {
  const Optimizer& own = rule.optimizer;
  return fmt::format(
      "rate factor {}, momentum {}, weight_decay {}, dampening {}, nesterov {}, betas {} and {}, epsilon {}, "
      "rate_decay {}, initial_accumulator {}, maximize {}, decoupled {}",
      rule.rate_factor, own.momentum, own.weight_decay, own.dampening, own.nesterov, own.beta1, own.beta2,
      own.rule(1, 0, 0).epsilon, own.rate_decay, own.initial_accumulator, own.maximize, own.decoupled);
}

constexpr std::string_view kParameter = "the parameter ";

std::string key_of(std::string_view kind, const std::string& name) {
  return fmt::format("{}\"{}\"", kind, without_compiler_prefix(name));
}

// Such as "3 x 4". It is empty for a table for any id.
std::string_view sizes_in(std::string_view words) {
  return words.ends_with(" wide") ? "" : words.substr(words.find(", ") + 1);
}

bool has_grown(const std::string& now, const std::string& saved) {
  if (now == saved) return false;
  const std::regex table(R"(a table, (\d{1,15}) x (\d+))");
  std::smatch is;
  std::smatch was;
  return std::regex_match(now, is, table) && std::regex_match(saved, was, table) && is[2] == was[2] &&
         std::stoll(is[1]) > std::stoll(was[1]);
}

}  // namespace

Description describe_stored(const Declare& declare) {
  Description description{{"the rule", name_of(declare.train.optimizer)}};
  for (const ParameterSpec& spec : declare.model_info.parameters) {
    description[key_of(kParameter, spec.name)] =
        spec.any_id
            ? fmt::format("a table for any id, {} wide", spec.cols())
            : fmt::format("{}, {} x {}", spec.by_rows() && !spec.has_fixed_shape ? "a table" : "dense",
                          spec.rows(), spec.cols());
    if (spec.rule) description[key_of("the rule of ", spec.name)] = name_of(spec.rule->optimizer);
  }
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
                                    {"seed", declare.follows_seed ? -1 : train.seed}})
    description[fmt::format("the option {}", name)] = fmt::format("{}", value);
  for (const ParameterSpec& spec : declare.model_info.parameters) {
    description[fmt::format("the starting bound of \"{}\"", spec.name)] = fmt::format("{}", spec.bound);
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

Description in_todays_words(const Description& saved, int format, const Description& declared) {
  Description today;
  for (const auto& [key, words] : saved) today[without_compiler_prefix(key)] = words;
  for (const auto& [key, words] : declared) {
    const auto found = today.find(key);
    if (found == today.end()) {
      if (format < 3 && holds_low_bits(std::string_view(key).substr(0, key.size() - 1))) today[key] = words;
    } else if (key.starts_with(kParameter) && !sizes_in(words).empty() &&
               sizes_in(words) == sizes_in(found->second)) {
      found->second = words;
    }
  }
  return today;
}

Fit fit_of(const std::string& name, const Description& declared, const Description& saved) {
  const auto now = declared.find(key_of(kParameter, name));
  const auto then = saved.find(key_of(kParameter, name));
  if (now == declared.end() || then == saved.end()) return Fit::kNone;
  if (now->second != then->second && !has_grown(now->second, then->second)) return Fit::kNone;
  const auto rule_in = [&](const Description& description) {
    const auto own = description.find(key_of("the rule of ", name));
    return own != description.end() ? own->second : description.at("the rule");
  };
  return rule_in(declared) == rule_in(saved) ? Fit::kWhole : Fit::kWithoutState;
}

std::vector<std::string> parameter_names(const Description& description) {
  std::vector<std::string> names;
  for (const auto& [key, words] : description) {
    if (key.starts_with(kParameter) && key.size() >= kParameter.size() + 2)
      names.push_back(key.substr(kParameter.size() + 1, key.size() - kParameter.size() - 2));
  }
  return names;
}

Description before_growth(Description declared, const Description& saved) {
  for (const auto& [key, now] : Description(declared)) {
    if (!key.starts_with(kParameter)) continue;
    if (!saved.contains(key)) {
      declared.erase(key);
      declared.erase("the rule of " + key.substr(kParameter.size()));
    } else if (has_grown(now, saved.at(key))) {
      declared[key] = saved.at(key);
    }
  }
  return declared;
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
