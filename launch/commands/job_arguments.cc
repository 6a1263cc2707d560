#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/temporary_folder.h"
#include "data/tables/table_header.h"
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

ModelInfo scanned_model_info(const Job& job) {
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

void warn_of_a_table(const Arguments& files, const Settings& settings) {
  const bool explained =
      settings.has("model.kind") || settings.has("model.from") || settings.mentions("data.columns");
  const bool has_fields = is_named_as_table(files.front()) || is_named_as_json(files.front());
  if (explained || !has_fields || is_named_as_json_lines(files.front())) return;
  Console().warn(fmt::format("{} is read as plain text, for a {} model; for a table, add --kind {}",
                             files.front(), kind_named("")->rules().name, kind_names(1)));
}

Settings settings_from(const Arguments& files, const Settings& overrides, Settings settled) {
  if (std::ranges::none_of(files, is_job_file)) {
    settled.add(overrides);
    return suggest_job(files, settled).settings;
  }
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
  const Settings given = files.empty() ? overrides : settings_from(files, overrides);
  for (const Setting& setting : given.all()) {
    if (!is_of_a_model(setting)) settings.add(setting);
  }
  return settings;
}

}  // namespace congru
