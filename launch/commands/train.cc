#include "base/error.h"
#include "job/values.h"
#include "launch/cluster/job_runner.h"
#include "launch/commands/commands.h"
#include "launch/init/suggestion.h"
#include "runtime/reports/reporter.h"

namespace congru {
namespace {

void refuse_overwriting_its_start(const Settings& settings, const RunFolder& folder) {
  const Setting* from = settings.find("model.from");
  if (std::error_code ignored;
      from == nullptr ||
      !std::filesystem::equivalent(from->folder / read_text(*from), folder.root(), ignored))
    return;
  throw UsageError(
      "{}: the new run would overwrite the run that it starts from; choose another folder with --out",
      from->origin);
}

// The choices that decide how the data is read. The others are in the folder's job.
void say_what_was_chosen(const Settings& settings, const RunFolder& folder, Console& console) {
  std::string choices;
  for (const Setting& setting : settings.all()) {
    if (setting.origin == kSuggested && (setting.key.starts_with("data.") || setting.key == "model.kind"))
      choices += fmt::format("{}{} = {}", choices.empty() ? "" : ", ", setting.key, setting.value.spelling);
  }
  if (choices.empty()) return;
  console.say("chosen:  " + choices);
  console.say(fmt::format("         {} has every setting; change any of them with --set KEY=VALUE",
                          folder.job().string()));
}

int schedule_training(const Job& job, Settings settings, const RunFolder& folder, const Arguments& files,
                      const Path& trace, Signals& signals, Console& console) {
  // The agents go before the folder is let go, which they may still write to.
  std::optional<FolderLock> folder_lock;
  JobRunner runner(job, folder, signals, console);
  if (!folder_lock.emplace(folder).locked())
    console.warn("this file system has no locks; make sure that no other run uses this folder");
  if (!trace.empty()) {
    Arguments inputs = job.input_files();
    inputs.insert(inputs.end(), files.begin(), files.end());
    if (!job.model.from.empty()) inputs.push_back(RunFiles(job.model.from).model());
    Trace::check_path(trace, inputs);
    if (folder.owns(trace))
      throw UsageError("--trace {} would overwrite a file of the run; name a new one, such as trace.json",
                       trace.string());
  }
  console.show_status("reading the data");
  auto progress = std::make_unique<ScanProgress>();
  if (!folder.read_record()) settings = suggest_job(settings, progress.get()).settings;
  const auto place_job = [&](Job& placed, const ModelInfo& model_info) {
    return runner.place(placed, model_info, settings);
  };
  PreparedRun prepared = prepare_run(job_in_allocation(settings), settings, place_job, folder, *folder_lock,
                                     std::move(progress), console);
  if (!prepared.spec.resumed) say_what_was_chosen(settings, folder, console);
  if (!trace.empty()) prepared.spec.reporting = Reporting::kMemoryAndSpans;

  Reporter reporter(prepared, folder, runner.open(prepared.spec), trace, console);
  const Outcome outcome = runner.run(prepared.spec, reporter);
  reporter.close_files();
  reporter.say_what_limited();
  if (outcome.signal != 0) {
    const Index saved = outcome.checkpoint ? outcome.checkpoint->step : 0;
    console.say(saved > 0 ? fmt::format("stopped after step {}; the same command resumes from there", saved)
                          : "stopped with no step saved; the same command starts from the beginning");
    return status_after(outcome.signal);
  }
  reporter.print_results();
  return 0;
}

}  // namespace

int train_command(const Arguments& files, const Settings& overrides, const Path& out, const Path& trace,
                  Signals& signals) {
  Console console;
  const RunFolder folder(out.empty() ? default_folder(files.front()) : out);
  const std::optional<RunRecord> earlier = folder.read_record();
  refuse_overwriting_its_start(overrides, folder);
  Settings settings = settings_from(files, overrides);
  if (earlier)
    settings = resumed_settings(rules_of_all_kinds(), earlier->settings(), settings, folder.root());
  settings = with_data_files(files, settings);
  // What is wrong with the cluster or the folder shows before any data is read.
  const Job job = job_in_allocation(before_choices(settings));
  refuse_overwriting_its_start(settings, folder);
  if (const std::optional<int> status = serve_unless_first(job, folder, signals, console)) return *status;
  try {
    return schedule_training(job, settings, folder, files, trace, signals, console);
  } catch (const Interrupted& interrupted) {
    return status_after(interrupted.signal);
  }
}

}  // namespace congru
