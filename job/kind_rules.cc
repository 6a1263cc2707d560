#include "job/kind_rules.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/error.h"
#include "job/keys.h"

namespace congru {
namespace {

bool has_column(const KindRules& kind, std::string_view role) {
  return std::ranges::count(kind.data.columns, role, &ColumnRole::key) > 0;
}

void refuse_column_of_other_kind(const Setting& column, const KindRules& own, Kinds kinds) {
  const std::string role = column.key.substr(column.key.rfind('.') + 1);
  if (has_column(own, role) ||
      std::ranges::none_of(kinds, [&](const KindRules& kind) { return has_column(kind, role); }))
    return;
  std::vector<std::string_view> roles;
  for (const ColumnRole& one : own.data.columns) roles.push_back(one.key);
  throw UsageError(
      "{}: data.columns names a {}, but model.kind is \"{}\", which reads the column{} {}; correct one of "
      "them",
      column.origin, role, own.name, roles.size() > 1 ? "s" : "", fmt::join(roles, ", "));
}

void check_pairs(const Job& job, const Settings& settings, Kinds kinds) {
  const DataSpec& data = job.data;
  if (data.form.is(ExampleForm::kPair)) return;
  for (const auto& [key, targets] : {std::pair{"data.train", &data.train_targets},
                                     {"data.valid", &data.valid_targets},
                                     {"data.test", &data.test_targets}}) {
    if (targets->empty()) continue;
    throw UsageError("{0}: {1} has a source and a target, which only a {2} takes; set model.kind = \"{2}\"",
                     settings.find(key)->origin, key, kinds_that_read(ExampleForm::kPair, kinds));
  }
  if (!data.own_target_tokens) return;
  const auto side = std::ranges::find_if(
      settings.all(), [](const Setting& one) { return one.key.starts_with("data.tokens"); });
  throw UsageError(
      R"({}: only a {} has a source and a target; set data.tokens to one kind, such as "punctuation")",
      side->origin, kinds_that_read(ExampleForm::kPair, kinds));
}

void check_tokens(const Job& job, const Settings& settings) {
  const DataSpec& data = job.data;
  const bool subwords = job.input_is_subwords() || job.target_is_subwords();
  if (subwords && data.max_vocabulary.value_or(kFewestSubwords) < kFewestSubwords) {
    refuse(*settings.find("data.max_vocabulary"),
           fmt::format("at least {} with subwords, which have a token for each of the 256 bytes",
                       kFewestSubwords));
  }
  if (job.input_is_subwords() && !job.model.vectors.empty()) {
    throw UsageError(
        R"({}: model.vectors has whole words, but the model reads subwords; set data.tokens = "punctuation")",
        settings.find("model.vectors")->origin);
  }
}

void check_fixed_keys(Job& job, const Settings& settings, const KindRules& kind) {
  const std::vector<Key> keys = keys_of(job);
  for (const auto& [name, value, reason] : kind.fixed_keys) {
    if (std::ranges::find(keys, name, &Key::name)->spell() != value)
      refuse(*settings.find(name), fmt::format("{} for a {} model, {}", value, kind.name, reason));
  }
}

}  // namespace

Index ModelSpec::own(std::string_view key) const {
  const auto found = std::ranges::find(own_keys, key, &OwnKey::name);
  if (found == own_keys.end()) throw Error("the job lacks {}", key);
  return found->value;
}

const KindRules& kind_in(const Settings& settings, Kinds kinds) {
  const Setting* named = settings.find("model.kind");
  std::vector<std::string_view> names;
  for (const KindRules& kind : kinds) names.push_back(kind.name);
  return kinds[named != nullptr ? read_choice(*named, names) : 0];
}

void set_kind(Job& job, const KindRules& kind) {
  job.model.kind = kind.name;
  job.model.own_keys = kind.own_keys;
  job.data.form = kind.data;
}

Job default_job(const KindRules& kind) {
  Job job;
  set_kind(job, kind);
  Settings fixed;
  for (const KindRules::FixedKey& key : kind.fixed_keys)
    fixed.add_override(fmt::format("{}={}", key.name, key.value), "the kind of model");
  const std::vector<Key> keys = keys_of(job);
  for (const Setting& setting : fixed.all()) key_for(setting, keys).read(setting);
  return job;
}

void refuse_keys_of_other_kinds(const Settings& settings, Kinds kinds) {
  const KindRules& own = kind_in(settings, kinds);
  for (const Setting& setting : settings.all()) {
    if (setting.key.starts_with("data.columns.")) refuse_column_of_other_kind(setting, own, kinds);
    if (setting.key == "data.columns" &&
        std::holds_alternative<std::vector<Setting>>(setting.value.content)) {
      for (const Setting& column : fields_of(setting)) refuse_column_of_other_kind(column, own, kinds);
    }
    const auto has_key = [&](const KindRules& kind) {
      return std::ranges::count(kind.own_keys, setting.key, &OwnKey::name) > 0;
    };
    if (const auto other = std::ranges::find_if(kinds, has_key); other != kinds.end() && !has_key(own)) {
      throw UsageError("{}: {} is for a {}, but model.kind is \"{}\"; correct one of them", setting.origin,
                       setting.key, other->name, own.name);
    }
  }
}

void fill_tied_widths(Job& job, const Settings& settings, const KindRules& kind) {
  ModelSpec& model = job.model;
  if (!model.tied) return;
  if (!settings.has("model.hidden")) {
    if (kind.output_reads_gru) model.hidden = model.embedding;
  } else if (!settings.has("model.embedding")) {
    model.embedding = model.hidden;
  }
}

void check_kind(Job job, const Settings& settings, Kinds kinds) {
  const KindRules& kind = kind_in(settings, kinds);
  const ModelSpec& model = job.model;
  check_pairs(job, settings, kinds);
  check_tokens(job, settings);
  check_fixed_keys(job, settings, kind);
  if (job.data.replay > 0 && (model.from.empty() || !kind.data.is(ExampleForm::kLabelledText))) {
    refuse(*settings.find("data.replay"), fmt::format("0, except for a {} with model.from",
                                                      kinds_that_read(ExampleForm::kLabelledText, kinds)));
  }
  if (model.tied && kind.output_reads_gru && model.embedding != model.hidden) {
    throw UsageError(
        "{}: model.tied needs equal widths, but model.embedding is {} and model.hidden is {}; make them "
        "equal, or set model.tied = false",
        settings.find("model.tied")->origin, model.embedding, model.hidden);
  }
  if (kind.check != nullptr) kind.check(job, settings);
}

std::string kinds_that_read(ExampleForm form, Kinds kinds) {
  std::vector<std::string_view> names;
  for (const KindRules& kind : kinds) {
    if (kind.data.is(form)) names.push_back(kind.name);
  }
  return fmt::to_string(fmt::join(names, " or "));
}

}  // namespace congru
