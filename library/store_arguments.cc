#include "library/store_arguments.h"

#include <algorithm>
#include <cmath>
#include <numbers>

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

Optimizer checked_optimizer(std::string_view name, const ParameterRule& rule) {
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
                            rule.maximize,
                            rule.decoupled_weight_decay};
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
  return optimizer;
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

Distribution checked_distribution(std::string_view name, const RowDistribution& distribution) {
  const auto [normal, mean, spread, lowest, highest] = distribution;
  require(std::abs(mean) < 1e37 && spread >= 0 && spread < 1e37,
          "the rows of \"{}\" cannot start with a mean of {} and a spread of {}", name, mean, spread);
  const auto share_below = [&](double limit) {
    const double standard = (limit - distribution.mean) / distribution.spread;
    return distribution.normal ? std::erfc(-standard / std::numbers::sqrt2) / 2
                               : std::clamp((standard + 1) / 2, 0.0, 1.0);
  };
  require(
      spread == 0 ? lowest <= mean && mean <= highest : share_below(highest) - share_below(lowest) >= 0.01,
      "the limits {} and {} leave the rows of \"{}\" less than 1% of their distribution; widen them", lowest,
      highest, name);
  return {normal, mean, spread, lowest, highest};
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
  return {steps,
          options.slices,
          options.checkpoint_steps,
          options.checkpoint_seconds,
          options.from_here,
          options.saves_first && !options.folder.empty(),
          options.keeps_slices};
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
  declare_.follows_seed = options.follows_seed;
  declare_.chooses_seed = options.chooses_seed;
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
  require(!spec.padding_row || (spec.by_rows() && *spec.padding_row >= 0 && *spec.padding_row < spec.rows()),
          "the padding row of \"{}\" must be one of the rows of a table", name);
  Entry& entry = entries_.emplace(name, Entry{std::move(spec), values()}).first->second;
  by_name_[entry.spec.name] = &entry;
}

void Declarations::set_rule(std::string_view name, const ParameterRule& rule) {
  const ParameterSpec& spec = checked(name, Store::Rows{}, 0);
  const Optimizer optimizer = checked_optimizer(name, rule);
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

void Declarations::set_storage(std::string_view name, RowStorage storage) {
  require(checked(name, Store::Rows{}, 0).by_rows(), "\"{}\" is dense, and only a table has a storage", name);
  const std::lock_guard lock(mutex_);
  require(!closed_, "\"{}\" is given a storage after the store was first used", name);
  by_name_.at(name)->spec.is_bf16 = storage == RowStorage::kBf16;
}

void Declarations::set_form(std::string_view name, TensorForm form) {
  const ParameterSpec& spec = checked(name, Store::Rows{}, 0);
  require(spec.any_id || element_count(form.shape) == spec.size(),
          "\"{}\" has {} values, which its form must have too", name, spec.size());
  require(is_utf8(form.type) &&
              std::ranges::all_of(form.aliases, [](const std::string& alias) { return is_utf8(alias); }),
          "the type and the other names of \"{}\" must be UTF-8", name);
  const std::lock_guard lock(mutex_);
  require(!closed_, "\"{}\" is given a form after the store was first used", name);
  by_name_.at(name)->spec.form = std::move(form);
}

bool Declarations::set_distribution(std::string_view name, const Distribution& distribution) {
  require(checked(name, Store::Rows{}, 0).by_rows(),
          "\"{}\" is dense, and draw_rows is for tables; assign it", name);
  const std::lock_guard lock(mutex_);
  if (!closed_) entries_.find(name)->second.spec.distribution = distribution;
  return !closed_;
}

std::vector<ParameterId> Declarations::ids_of(const std::vector<std::string>& names) {
  for (const std::string& name : names) checked(name, Store::Rows{}, 0);
  close();
  std::vector<ParameterId> ids(names.size());
  std::ranges::transform(names, ids.begin(),
                         [&](const std::string& name) { return entries_.find(name)->second.id; });
  return ids;
}

ParameterGroup Declarations::checked_group(const RuleGroup& group) {
  if (group.names.empty()) return {};
  const Optimizer optimizer = checked_optimizer(group.names.front(), group.rule);
  for (const std::string& name : group.names) {
    const Optimizer& declared = rule_of(checked(name, Store::Rows{}, 0));
    require(optimizer.kind == declared.kind,
            "\"{}\" cannot change its kind of rule; give it that rule from the start", name);
    require(optimizer.moments() <= declared.moments(),
            "the servers keep no momentum for \"{}\"; give its rule a momentum above 0 from the start", name);
  }
  return {ids_of(group.names), optimizer, group.rule.rate};
}

void Declarations::check_state(const ParameterSpec& spec, int state) const {
  require(state >= 0 && state <= rule_of(spec).moments(), "the rule of \"{}\" has no state number {}",
          spec.name, state);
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
                                           std::optional<std::size_t> floats) {
  std::unique_lock lock(mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) {
    std::vector<std::string> names;
    for (const auto& entry : entries_) names.push_back(fmt::format("\"{}\"", entry.first));
    require(false, "there is no parameter \"{}\"; {}", name,
            names.empty() ? "declare it first" : "those declared are " + listed(names));
  }
  const ParameterSpec& spec = found->second->spec;
  lock.unlock();
  require(rows || !spec.any_id,
          "\"{}\" is a table for any id, so it cannot be read or written whole; pass the ids of the rows "
          "that you want",
          name);
  const Index count = rows ? std::ssize(*rows) : spec.rows();
  require(!floats || static_cast<Index>(*floats) == count * spec.cols(),
          "\"{}\" takes {} x {} = {} floats here, but {} were given", name, count, spec.cols(),
          count * spec.cols(), floats.value_or(0));
  const Store::Rows ids = spec.any_id ? Store::Rows{} : rows.value_or(Store::Rows{});
  if (!all_below(ids, spec.rows()))
    require(false, "\"{}\" has no row {}; its rows are 0 to {}", name,
            *std::ranges::find_if(ids, [&](Index id) { return id < 0 || id >= spec.rows(); }),
            spec.rows() - 1);
  return spec;
}

}  // namespace congru
