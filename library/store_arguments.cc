#include "library/store_arguments.h"

#include <algorithm>

#include "base/text_reader.h"
#include "base/wording.h"

namespace congru {
namespace {

constexpr Index kMostParameters = 1 << 16;
constexpr Index kMostColumns = 1 << 24;
constexpr Index kMostFloats = Index{1} << 40;
constexpr std::size_t kLongestName = 256;

void check_option(const char* name, double value, double highest) {
  require(value >= 0 && value <= highest, "{} is {}, but must be from 0 to {}", name, value, highest);
}

}  // namespace

void check_rate(double rate) { check_option("the rate", rate, 1e38); }

AnyId checked_limits(std::string_view name, const AnyIdOptions& options) {
  const auto check = [&](const char* option, Index value, Index lowest, Index highest) {
    require(value >= lowest && value <= highest, "{} of \"{}\" is {}, but must be from {} to {}", option,
            name, value, lowest, highest);
  };
  check("min_count", options.min_count, 1, 1 << 24);
  check("max_rows", options.max_rows, 0, AnyId::kHighestCap);
  check("max_idle_steps", options.max_idle_steps, 0, Index{1} << 30);
  return {options.min_count, options.max_rows, options.max_idle_steps};
}

LoopSpec checked_loop(std::int64_t steps, const LoopOptions& options) {
  constexpr Index kMostSteps = Index{1} << 48;
  constexpr Index kMostSlices = 1 << 16;
  const auto check = [](const char* name, Index value, Index highest) {
    require(value >= 0 && value <= highest, "{} is {}, but must be from 0 to {}", name, value, highest);
  };
  check("the number of steps", steps, kMostSteps);
  check("slices", options.slices, kMostSlices);
  check("checkpoint_steps", options.checkpoint_steps, kMostSteps);
  require(options.checkpoint_seconds > 0, "checkpoint_seconds is {}, but must be above 0",
          options.checkpoint_seconds);
  require(options.checkpoint_steps == 0 || !options.folder.empty(),
          "checkpoint_steps is set, but there is no folder for the checkpoints; set `folder` too");
  return {steps, options.slices, options.checkpoint_steps, options.checkpoint_seconds};
}

Declarations::Declarations(const StoreOptions& options) {
  static_assert(static_cast<int>(StoreOptions::Rule::kRowWiseAdagrad) ==
                static_cast<int>(OptimizerKind::kRowWiseAdagrad));
  require(options.rule != StoreOptions::Rule::kRowWiseAdagrad,
          "kRowWiseAdagrad is for tables only; it cannot be the whole store's rule, so choose it for each "
          "table with set_rule");
  const Optimizer optimizer{static_cast<OptimizerKind>(options.rule), options.momentum, options.weight_decay};
  check_rate(options.rate);
  check_option("momentum", options.momentum, 1);
  check_option("weight_decay", options.weight_decay, 1e38);
  check_option("clip", options.clip, 1e38);
  check_option("staleness", options.staleness, 1024);
  require(options.momentum == 0 || optimizer.kind == OptimizerKind::kSgd,
          "momentum is for the rule kSgd only; set it to 0");
  require(!optimizer.is_plain_sum() || (options.weight_decay == 0 && options.clip == 0),
          "the rules kAdd and kAssign do not support weight decay or clipping; set weight_decay and clip to "
          "0, or choose an optimizer");
  declare_.train = {.optimizer = optimizer,
                    .rate = options.rate,
                    .clip = options.clip,
                    .seed = options.seed,
                    .staleness = options.staleness};
}

void Declarations::add(ParameterSpec spec,
                       const std::function<std::shared_ptr<const std::vector<float>>()>& values) {
  const std::lock_guard lock(mutex_);
  const std::string name = spec.name;
  require(!name.empty() && name.size() <= kLongestName && is_utf8(name),
          "a parameter's name must be 1 to {} bytes of UTF-8", kLongestName);
  require(!closed_,
          "\"{}\" is declared after the store was first used; declare every parameter before any other call",
          name);
  require(!entries_.contains(name), "\"{}\" is declared twice; give one of them another name", name);
  require(
      std::ssize(entries_) < kMostParameters,
      "\"{}\" cannot be declared, since a store holds at most {}; combine small parameters into larger ones",
      name, counted(kMostParameters, "parameter"));
  require(spec.cols() >= 1 && spec.cols() <= kMostColumns && (spec.rows() >= 1 || spec.any_id) &&
              spec.rows() <= kMostFloats / spec.cols(),
          "\"{}\" is declared as {} x {}, but must have from 1 to 2^24 columns, and from 1 to 2^40 values",
          name, spec.rows(), spec.cols());
  require(spec.bound >= 0 && spec.bound < 1e38F,
          "the bound for the random starting values of \"{}\" is {}, but must be finite and not negative",
          name, spec.bound);
  entries_.emplace(name, Entry{std::move(spec), values()});
}

void Declarations::set_rule(std::string_view name, const ParameterRule& rule) {
  const ParameterSpec& spec = checked(name, Store::Rows{}, 0);
  const Optimizer optimizer{static_cast<OptimizerKind>(rule.rule),
                            rule.momentum,
                            rule.weight_decay,
                            rule.dampening,
                            rule.nesterov,
                            rule.beta1,
                            rule.beta2,
                            rule.epsilon,
                            rule.rate_decay,
                            rule.initial_accumulator,
                            rule.maximize};
  const auto check = [&](const char* option, double value, double limit) {
    require(value >= 0 && value < limit, "{} of \"{}\" is {}, but must be from 0 to below {}", option, name,
            value, limit);
  };
  for (const auto& [option, value] : {std::pair{"the rate", rule.rate},
                                      {"weight_decay", rule.weight_decay},
                                      {"epsilon", rule.epsilon.value_or(0)},
                                      {"rate_decay", rule.rate_decay},
                                      {"initial_accumulator", rule.initial_accumulator}})
    check(option, value, 1e38);
  for (const auto& [option, value] : {std::pair{"momentum", rule.momentum},
                                      {"dampening", rule.dampening},
                                      {"beta1", rule.beta1},
                                      {"beta2", rule.beta2}})
    check(option, value, 1);
  require(!rule.nesterov || (rule.momentum > 0 && rule.dampening == 0),
          "nesterov needs a momentum and no dampening, which \"{}\" lacks", name);
  require(spec.by_rows() || optimizer.kind != OptimizerKind::kRowWiseAdagrad,
          "\"{}\" is dense, and kRowWiseAdagrad is for tables; declare the parameter as a table, or choose "
          "another rule",
          name);
  require(declare_.train.rate > 0,
          "the learning rate of \"{}\" is kept as a multiple of the store's rate, so the store's rate must "
          "be above 0",
          name);
  const std::lock_guard lock(mutex_);
  require(!closed_,
          "\"{}\" is given a rule after the store was first used; call set_rule right after declaring the "
          "parameter",
          name);
  entries_.find(name)->second.spec.rule = {optimizer, rule.rate / declare_.train.rate};
}

bool Declarations::empty() const {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

void Declarations::close() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(closed_, true)) return;
  for (auto& [name, entry] : entries_) {
    entry.id = std::ssize(declare_.model_info.parameters);
    declare_.model_info.parameters.push_back(entry.spec);
    if (entry.values) values_[entry.id] = std::move(entry.values);
  }
}

const ParameterSpec& Declarations::checked(std::string_view name, const std::optional<Store::Rows>& rows,
                                           std::size_t floats) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    std::vector<std::string> names;
    for (const auto& entry : entries_) names.push_back(fmt::format("\"{}\"", entry.first));
    require(false, "there is no parameter \"{}\"; {}", name,
            names.empty() ? "declare it first" : "those declared are " + listed(names));
  }
  lock.unlock();
  const ParameterSpec& spec = found->second.spec;
  require(rows || !spec.any_id,
          "\"{}\" is a table for any id, so it cannot be read or written whole; pass the ids of the rows "
          "that you want",
          name);
  const Index count = rows ? std::ssize(*rows) : spec.rows();
  require(static_cast<Index>(floats) == count * spec.cols(),
          "\"{}\" takes {} x {} = {} floats here, but {} were given", name, count, spec.cols(),
          count * spec.cols(), floats);
  const Store::Rows ids = spec.any_id ? Store::Rows{} : rows.value_or(Store::Rows{});
  const auto outside = std::ranges::find_if(ids, [&](Index id) { return id < 0 || id >= spec.rows(); });
  if (outside != ids.end())
    require(false, "\"{}\" has no row {}; its rows are 0 to {}", name, *outside, spec.rows() - 1);
  return spec;
}

}  // namespace congru
