#include <algorithm>

#include "base/error.h"
#include "base/scan_progress.h"
#include "base/temporary_folder.h"
#include "job/earlier_run.h"
#include "job/values.h"
#include "launch/commands/commands.h"
#include "launch/init/suggestion.h"
#include "runtime/starting_model.h"

// What the commands make of their files.

namespace congru {

Path default_folder(Path first_file) {
  if (first_file.extension() == ".gz") first_file.replace_extension();
  return "runs" / first_file.stem();
}

ModelInfo scanned_model_info(Job job) {
  ScanProgress progress;
  job.data.progress = &progress;
  const std::unique_ptr<Kind> kind = kind_of(job);
  const Corpus corpus = kind->scan(job, TemporaryFolder().path());
  ModelInfo model_info = kind->model_info(job, corpus);
  const StartingModel refuses_weights_that_do_not_fit(job, corpus, model_info);
  return model_info;
}

std::string input_file(const std::string& given, std::string_view command) {
  if (given.empty() || given == "-") return "";
  if (std::error_code ignored; std::filesystem::exists(given, ignored)) return given;
  throw UsageError("there is no file {}; to give a line of text, pipe it in: echo TEXT | congru {} RUN",
                   given, command);
}

bool is_job_file(const Path& path) { return ascii_lowercase(path.extension().string()) == ".toml"; }

Settings settings_from(const Arguments& files, const Settings& overrides) {
  if (std::ranges::none_of(files, is_job_file)) return overrides;
  if (const auto text = std::ranges::find_if_not(files, is_job_file); text != files.end()) {
    const bool assignment = text->find('=') != std::string::npos;
    throw UsageError(
        "{0} is not a job file (.toml), so it cannot be listed together with job files; use --set {1}{0}",
        *text, assignment ? "" : "data.train=");
  }
  Settings settings;
  for (const std::string& file : files) settings.add_file(file);
  settings.add(overrides);
  return settings;
}

Settings with_data_files(const Arguments& files, Settings settings) {
  if (files.empty() || is_job_file(files.front())) return settings;
  if (files.front().find(".toml.") != std::string::npos)
    throw UsageError(
        "{} would be read as text to train on; give a job file a name that ends in .toml, and data another",
        files.front());
  const std::vector<KindRules> kinds = rules_of_all_kinds();
  Settings data;
  data.add(files_setting("data.train", files, kind_in(with_inherited(kinds, settings), kinds).data));
  settings.add_below(data);
  return settings;
}

Settings chosen_settings(const Arguments& files, const Settings& overrides) {
  ScanProgress progress;
  return suggest_job(with_data_files(files, settings_from(files, overrides)), &progress).settings;
}

Settings cluster_settings_from(const Arguments& files, const Settings& overrides) {
  const auto is_of_a_model = [](const Setting& setting) {
    return setting.key.starts_with("data.") || setting.key.starts_with("model.") ||
           setting.key.starts_with("train.");
  };
  if (const auto other = std::ranges::find_if_not(files, is_job_file); other != files.end())
    throw UsageError(
        "{} is not a job file; this command reads only the cluster's keys, from files that end in .toml",
        *other);
  if (const auto other = std::ranges::find_if(overrides.all(), is_of_a_model); other != overrides.all().end())
    throw UsageError("{}: this command has no model or data, and takes only the cluster's keys",
                     other->origin);
  Settings settings;
  // The data is never read, but must be a file.
  settings.add_text(
      fmt::format("data.train = '/proc/self/exe'\ntrain = {{ optimizer = 'sgd', batch = {} }}", kMostTasks),
      "the defaults", "/");
  const Settings given = settings_from(files, overrides);
  for (const Setting& setting : given.all()) {
    if (!is_of_a_model(setting)) settings.add(setting);
  }
  return settings;
}

}  // namespace congru
