#include "launch/init/suggestion.h"

#include <algorithm>

#include "base/error.h"
#include "job/job_file.h"
#include "job/keys.h"
#include "launch/init/chooser.h"

namespace congru {

bool is_named_as_table(const std::string& file) {
  const Path name = ascii_lowercase(file);
  const Path extension = (name.extension() == ".gz" ? name.stem() : name).extension();
  return extension == ".csv" || extension == ".tsv";
}

Setting files_setting(const std::string& key, const std::vector<std::string>& files, ModelKind kind) {
  std::vector<Value> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back({file, file});
  Setting setting{key, {paths}, "the command line", std::filesystem::current_path()};
  if (kind != ModelKind::kTranslator || files.size() == 1 || std::ranges::all_of(files, is_named_as_table))
    return setting;
  if (files.size() > 2) {
    throw UsageError(
        "a translator takes two files, the source and then the target, or .csv or .tsv tables with both; for "
        "more, quote two patterns such as '*.en' '*.de'");
  }
  setting.value.content = std::vector<Setting>{{"source", paths[0]}, {"target", paths[1]}};
  return setting;
}

Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides) {
  const Setting* named = overrides.find("model.kind");
  const auto kind = static_cast<ModelKind>(named != nullptr ? read_choice(*named, kKindNames) : 0);
  Suggestion suggestion;
  suggestion.settings.add(files_setting("data.train", files, kind));
  suggestion.settings.add(overrides);
  // With what is yet to be chosen, so that any number of slices passes, and so does train.patience.
  Settings provisional;
  for (const char* assignment : {"train.batch=1048576", "data.holdout=0.5"})
    provisional.add_override(assignment, "congru init");
  provisional.add(suggestion.settings);
  Job given = resolve_job(provisional);
  if (!overrides.has("data.holdout")) given.data.holdout = 0;

  const Chooser choose(suggestion, overrides);
  suggestion.summary = (kind == ModelKind::kLanguage ? choose_for_text : choose_for_examples)(choose, given);
  return suggestion;
}

}  // namespace congru
