#include "launch/init/suggestion.h"

#include <algorithm>

#include "base/error.h"
#include "job/earlier_run.h"
#include "job/job_file.h"
#include "job/keys.h"
#include "launch/init/chooser.h"
#include "worker/data/table_header.h"

namespace congru {

Setting files_setting(const std::string& key, const std::vector<std::string>& files, ModelKind kind) {
  std::vector<Value> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back({file, file});
  Setting setting{key, {paths}, "the command line", std::filesystem::current_path()};
  if (kind != ModelKind::kTranslator || files.size() == 1 || std::ranges::all_of(files, is_named_as_table))
    return setting;
  if (files.size() > 2) {
    throw UsageError(
        "a translator takes two files, the source and then the target, or .csv, .tsv or .jsonl tables with "
        "both; for "
        "more, quote two patterns such as '*.en' '*.de'");
  }
  setting.value.content = std::vector<Setting>{{"source", paths[0]}, {"target", paths[1]}};
  return setting;
}

Job Chooser::job() const {
  // With what is yet to be chosen, so that any number of slices passes, and so does train.patience.
  Settings provisional;
  for (const char* assignment : {"train.batch=1048576", "data.holdout=0.5"})
    provisional.add_override(assignment, kSuggested);
  provisional.add(suggestion_.settings);
  Job job = resolve_job(provisional);
  if (!suggestion_.settings.has("data.holdout")) job.data.holdout = 0;
  return job;
}

Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides) {
  Settings fixed = with_inherited(overrides);
  const Setting* named = fixed.find("model.kind");
  const auto kind = static_cast<ModelKind>(named != nullptr ? read_choice(*named, kKindNames) : 0);
  Suggestion suggestion;
  suggestion.settings.add(files_setting("data.train", files, kind));
  suggestion.settings.add(fixed);
  const Chooser choose(suggestion, fixed);
  if (const Job given = choose.job(); !given.model.vectors.empty()) {
    choose("model.embedding", given.model.embedding, "the width of the vectors");
    fixed.add(*suggestion.settings.find("model.embedding"));
  }
  suggestion.summary = (kind == ModelKind::kLanguage ? choose_for_text : choose_for_examples)(choose);
  return suggestion;
}

}  // namespace congru
