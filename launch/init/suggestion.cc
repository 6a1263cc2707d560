#include "launch/init/suggestion.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/csv_header.h"
#include "data/tables/formats.h"
#include "job/earlier_run.h"
#include "models/kind.h"

namespace congru {
namespace {

// A table that is read as running text would give a model of its separators.
void choose_kind(const Chooser& choose, const std::vector<KindRules>& kinds) {
  const DataSpec data = choose.job().data;
  const std::string& file = data.train.front();
  if (!is_table(file)) return;
  std::vector<std::string> fitting;
  for (const KindRules& kind : kinds) {
    try {
      if (!kind.data.is(ExampleForm::kRunningText) && has_columns(file, data, kind.data.columns))
        fitting.emplace_back(kind.name);
    } catch (const UsageError&) {
      // Once the kind is named, reading the file says what is wrong with it.
    }
  }
  // Texts for a language model usually come as JSON Lines, and often with other fields.
  if (fitting.empty() && is_named_as_json_lines(file)) return;
  if (fitting.size() == 1 && !is_named_as_json_lines(file))
    return choose("model.kind", fitting.front(), "the table has its columns");
  throw UsageError("{} is a table, and does not show which kind of model you want; add --kind {}", file,
                   kind_names());
}

// How the first file is laid out holds for all.
void choose_layout(const Chooser& choose, const Job& job, const Settings& given) {
  const DataSpec& data = job.data;
  const std::string& file = data.train.front();
  if (is_arrow(file) || is_named_as_json_lines(file) || !data.train_targets.empty()) return;
  if (data.form.is(ExampleForm::kRunningText) && data.columns.empty() && is_table(file) &&
      !given.has("data.columns")) {
    try {
      const TableHeader header = open_rows(file, data, data.form.columns)->header;
      choose("data.columns",
             fmt::format("{{ text = {} }}", toml_string(header.names.at(header.columns[0][0]))));
    } catch (const MissingColumn& error) {
      throw UsageError("{}. To train on the file as plain text, add --set data.columns.text=none",
                       error.what());
    }
  }
  if (choose.is_open("data.header") && all_numbered(data.form.columns, data.columns) &&
      !is_named_as_json(file) && !begins_as_json(file, data) &&
      !has_csv_header(file, data, data.form.columns))
    choose("data.header", false, "the first row looks like the others");
}

}  // namespace

Setting files_setting(const std::string& key, const std::vector<std::string>& files, const DataForm& form) {
  std::vector<Value> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back({file, file});
  Setting setting{key, {paths}, "the command line", std::filesystem::current_path()};
  if (!form.is(ExampleForm::kPair) || files.size() == 1 || std::ranges::all_of(files, is_table))
    return setting;
  if (files.size() > 2) {
    throw UsageError(
        "this model takes two files, the source and then the target, or tables with both; for more, quote "
        "two patterns such as '*.en' '*.de'");
  }
  setting.value.content = std::vector<Setting>{{"source", paths[0]}, {"target", paths[1]}};
  return setting;
}

Suggestion suggest_job(const Settings& given, ScanProgress* progress) {
  const std::vector<KindRules> kinds = rules_of_all_kinds();
  Settings fixed = with_inherited(kinds, given);
  Suggestion suggestion{fixed};
  const Chooser choose(suggestion, fixed, progress);
  if (choose.is_open("model.kind") && !fixed.mentions("data.columns")) choose_kind(choose, kinds);
  const Job job = choose.job();
  choose_layout(choose, job, fixed);
  if (!job.model.vectors.empty()) {
    choose("model.embedding", job.model.embedding, "the width of the vectors");
    fixed.add(*suggestion.settings.find("model.embedding"));
  }
  const std::unique_ptr<Kind> kind = kind_of(job);
  const std::vector<std::string_view>& keys = kind->rules().chosen_keys;
  if (keys.empty() || (!job.model.vectors.empty() && choose.is_open("data.max_vocabulary")) ||
      std::ranges::any_of(keys, [&](std::string_view key) { return choose.is_open(key); }))
    suggestion.summary = kind->suggest(choose);
  for (const std::string_view key : keys) suggestion.reasons.try_emplace(std::string(key));
  return suggestion;
}

}  // namespace congru
