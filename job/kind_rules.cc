#include "job/kind_rules.h"

#include <fmt/format.h>
#include <algorithm>

#include "base/error.h"
#include "job/keys.h"

namespace congru {
namespace {

struct KindRules {
  Index width;
  Index batch;
  Index length;
  bool bidirectional;  // By default, and at all.
  std::vector<std::string_view> columns;
};

KindRules rules_of(ModelKind kind) {
  const std::array<KindRules, 4> all{{{256, 32, 35, false, {"text"}},
                                      {128, 32, 256, true, {"text", "label"}},
                                      {128, 128, 50, false, {"session", "item", "time", "date"}},
                                      {256, 64, 100, true, {"source", "target"}}}};
  return all.at(static_cast<std::size_t>(kind));
}

// A translator's output reads a layer of the embedding's width, and not the GRU.
bool ties_widths(const ModelSpec& model) { return model.tied && model.kind != ModelKind::kTranslator; }

void check_data(const Job& job, const Settings& settings) {
  const DataSpec& data = job.data;
  for (const auto& [key, targets] : {std::pair{"data.train", &data.train_targets},
                                     {"data.valid", &data.valid_targets},
                                     {"data.test", &data.test_targets}}) {
    if (targets->empty() || job.model.kind == ModelKind::kTranslator) continue;
    throw UsageError(
        "{}: {} has a source and a target, which only a translator takes; set model.kind = \"translator\"",
        settings.find(key)->origin, key);
  }
  const std::vector<std::string_view> columns = rules_of(job.model.kind).columns;
  for (const auto& entry : data.columns) {
    if (std::ranges::count(columns, entry.first) > 0) continue;
    const Setting* own = settings.find("data.columns." + entry.first);
    throw UsageError(
        "{}: data.columns names a {}, but model.kind is \"{}\", which reads {}; correct one of them",
        (own != nullptr ? own : settings.find("data.columns"))->origin, entry.first, name_of(job.model.kind),
        fmt::format("the column{} {}", columns.size() > 1 ? "s" : "", fmt::join(columns, ", ")));
  }
}

void check_tokens(const Job& job, const Settings& settings) {
  const DataSpec& data = job.data;
  if (data.own_target_tokens && job.model.kind != ModelKind::kTranslator) {
    const auto side = std::ranges::find_if(
        settings.all(), [](const Setting& one) { return one.key.starts_with("data.tokens"); });
    throw UsageError(
        R"({}: only a translator has a source and a target; set data.tokens to one kind, such as "punctuation")",
        side->origin);
  }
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

}  // namespace

void fill_kind_defaults(Job& job, const Settings& settings) {
  const KindRules rules = rules_of(job.model.kind);
  ModelSpec& model = job.model;
  const bool has_embedding = settings.has("model.embedding");
  const bool has_hidden = settings.has("model.hidden");
  if (!has_embedding) model.embedding = model.tied && has_hidden ? model.hidden : rules.width;
  if (!has_hidden) model.hidden = ties_widths(model) ? model.embedding : rules.width;
  if (!settings.has("model.bidirectional")) model.bidirectional = rules.bidirectional;
  if (!settings.has("train.batch")) job.train.batch = rules.batch;
  if (!settings.has("train.length")) job.train.length = rules.length;
}

void check_kind(const Job& job, const Settings& settings) {
  const ModelSpec& model = job.model;
  check_data(job, settings);
  check_tokens(job, settings);
  if (job.data.holdout_rows == HoldoutRows::kSpread && model.kind == ModelKind::kLanguage)
    refuse(*settings.find("data.holdout_rows"),
           "\"last\" for a language model, whose lines follow each other");
  if (job.data.replay > 0 && (model.from.empty() || model.kind != ModelKind::kClassifier))
    refuse(*settings.find("data.replay"), "0, except for a classifier with model.from");
  if (model.tied && model.kind == ModelKind::kClassifier)
    refuse(*settings.find("model.tied"), "false for a classifier, whose labels are not tokens");
  if (ties_widths(model) && model.embedding != model.hidden) {
    throw UsageError(
        "{}: model.tied needs equal widths, but model.embedding is {} and model.hidden is {}; make them "
        "equal, or set model.tied = false",
        settings.find("model.tied")->origin, model.embedding, model.hidden);
  }
  if (model.bidirectional && !rules_of(model.kind).bidirectional) {
    refuse(*settings.find("model.bidirectional"),
           fmt::format("false for a {} model, which would otherwise read what it is to predict",
                       name_of(model.kind)));
  }
  if (model.kind == ModelKind::kTranslator && model.bidirectional && model.hidden % 2 != 0)
    refuse(*settings.find("model.hidden"),
           "even, since each direction of a translator's encoder has half of it");
}

}  // namespace congru
