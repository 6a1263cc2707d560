#include "launch/init/suggestion.h"

#include <algorithm>

#include "base/error.h"
#include "data/tables/table_header.h"
#include "job/earlier_run.h"
#include "models/kind.h"

namespace congru {

Setting files_setting(const std::string& key, const std::vector<std::string>& files, const DataForm& form) {
  std::vector<Value> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back({file, file});
  Setting setting{key, {paths}, "the command line", std::filesystem::current_path()};
  if (!form.is(ExampleForm::kPair) || files.size() == 1 || std::ranges::all_of(files, is_named_as_table))
    return setting;
  if (files.size() > 2) {
    throw UsageError(
        "this model takes two files, the source and then the target, or .csv, .tsv or .jsonl tables with "
        "both; for "
        "more, quote two patterns such as '*.en' '*.de'");
  }
  setting.value.content = std::vector<Setting>{{"source", paths[0]}, {"target", paths[1]}};
  return setting;
}

Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides) {
  const std::vector<KindRules> kinds = rules_of_all_kinds();
  Settings fixed = with_inherited(kinds, overrides);
  const std::unique_ptr<Kind> kind = kind_named(kind_in(fixed, kinds).name);
  Suggestion suggestion;
  suggestion.settings.add(files_setting("data.train", files, kind->rules().data));
  suggestion.settings.add(fixed);
  const Chooser choose(suggestion, fixed);
  if (const Job given = choose.job(); !given.model.vectors.empty()) {
    choose("model.embedding", given.model.embedding, "the width of the vectors");
    fixed.add(*suggestion.settings.find("model.embedding"));
  }
  suggestion.summary = kind->suggest(choose);
  return suggestion;
}

}  // namespace congru
