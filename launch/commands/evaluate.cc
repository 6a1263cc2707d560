#include <fmt/core.h>

#include "base/temporary_folder.h"
#include "job/keys.h"
#include "launch/commands/commands.h"
#include "launch/init/suggestion.h"
#include "runtime/prediction/trained_model.h"
#include "runtime/preparation.h"
#include "runtime/reports/score_formatter.h"

namespace congru {
namespace {

DataSpec data_with_test(Job job, const Arguments& files) {
  // A language model's file may be a pipe, since it is read once.
  job.data.test = job.model.kind == ModelKind::kLanguage ? files : Arguments{};
  job.data.test_targets.clear();
  if (!job.data.test.empty()) return job.data;
  const Setting test = files_setting("data.test", files, job.model.kind);
  key_for(test, keys_of(job)).read(test);
  return job.data;
}

}  // namespace

int eval_command(const Path& run, const Arguments& files, const Settings& overrides, bool json) {
  Console console;
  TrainedModel trained(RunFolder(run), overrides, [&](const std::string& line) { console.say(line); });
  const TemporaryFolder tokens;
  const Corpus corpus =
      trained.kind().encode(data_with_test(trained.job(), files), trained.lexicon(), tokens.path());
  pass_on(corpus.remarks, console);
  const auto model =
      trained.kind().model({trained.device(), trained.job(), trained.model_info()}, tokens.path(), {});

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
  const ScoreFormatter card(trained.job(), trained.lexicon());
  print_result(json ? card.json(trained.step(), Split::kTest, total)
                    : fmt::format("{}, over {}{}", card.line(total),
                                  counted(total.tokens, corpus.unit == "token" ? "token" : "prediction"),
                                  card.label_table(total)));
  return 0;
}

}  // namespace congru
