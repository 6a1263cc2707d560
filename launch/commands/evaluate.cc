#include <fmt/format.h>

#include "base/error.h"
#include "base/scan_progress.h"
#include "base/temporary_folder.h"
#include "base/text_reader.h"
#include "data/text_corpus.h"
#include "job/keys.h"
#include "launch/commands/commands.h"
#include "launch/init/suggestion.h"
#include "runtime/prediction/trained_model.h"
#include "runtime/preparation.h"
#include "runtime/reports/score_formatter.h"

namespace congru {
namespace {

Job job_with_test(Job job, const Arguments& files) {
  // Plain running text may be a pipe, since it is read once.
  const bool plain =
      job.data.form.is(ExampleForm::kRunningText) && !holds_texts_in_rows(files.front(), job.data);
  job.data.test = plain ? files : Arguments{};
  job.data.test_targets.clear();
  if (!job.data.test.empty()) return job;
  const Setting test = files_setting("data.test", files, job.data.form);
  key_for(test, keys_of(job)).read(test);
  return job;
}

void check_flags(const EvalSpec& spec, const Kind& own) {
  const std::vector<std::unique_ptr<Kind>> kinds = all_kinds();
  const auto check = [&](bool given, std::string_view flag) {
    const auto takes = [&](const Kind& kind) {
      return std::ranges::count(kind.evaluation_options(), flag) > 0;
    };
    if (!given || takes(own)) return;
    const auto other = std::ranges::find_if(kinds, [&](const auto& kind) { return takes(*kind); });
    throw UsageError("--{} is for a {}, and this is a {} model; leave it out", flag, (*other)->rules().name,
                     own.rules().name);
  };
  check(!spec.at.empty(), "at");
  check(spec.exclude_seen, "exclude-seen");
  check(spec.last, "last");
  check(spec.length.has_value(), "length");
}

}  // namespace

int eval_command(const Path& run, const Arguments& files, const Settings& overrides, const EvalSpec& spec,
                 bool json) {
  Console console;
  TrainedModel trained(RunFolder(run), overrides, [&](const std::string& line) { console.say(line); });
  Job job = job_with_test(trained.job(), files);
  check_flags(spec, trained.kind());
  job.eval = spec;
  const TemporaryFolder tokens;
  if (!overrides.has("data.encoding"))
    job.data.encoding = encoding_of(job.data.test.front(), job.data.encoding);
  const Corpus corpus = [&, scanned = job]() mutable {
    ScanProgress progress;
    scanned.data.progress = &progress;
    return trained.kind().encode(scanned, trained.lexicon(), tokens.path());
  }();
  pass_on(corpus.remarks, console);
  const auto model = trained.kind().model({trained.device(), job, trained.model_info()}, tokens.path(), {});

  Score total;
  const Index slices = corpus[Split::kTest].evaluation_slices;
  for (Index index = 0; index < slices; ++index) {
    console.show_status(fmt::format("evaluating: {}%", 100 * index / slices));
    model->begin(trained.parameters(), {Split::kTest, 1, index}, {Split::kTest, 1, (index + 1) % slices});
    std::optional<Score> score;
    while (!score) score = model->advance(trained.parameters());
    total += *score;
  }
  console.show_status("");
  const ScoreFormatter card(job, trained.lexicon());
  for (const std::string& warning : card.warnings(total)) console.warn(warning);
  // A kind's own examples may each have several predictions.
  const std::string amount = job.data.form.is(ExampleForm::kOwn)
                                 ? counted(corpus[Split::kTest].size, corpus.unit)
                                 : counted(total.tokens, corpus.unit == "token" ? "token" : "prediction");
  print_result(json ? card.json(trained.step(), Split::kTest, total)
                    : fmt::format("{}, over {}{}", card.line(total), amount, card.label_table(total)));
  return 0;
}

}  // namespace congru
