#include <fmt/core.h>

#include "launch/commands/commands.h"
#include "launch/commands/trained_model.h"
#include "launch/run/metrics.h"
#include "launch/run/preparation.h"
#include "launch/run/progress.h"
#include "launch/temporary_folder.h"
#include "worker/data/windows.h"

namespace congru {

int eval_command(const Path& run, const Arguments& files, const Settings& overrides, bool json) {
  Console console;
  TrainedModel trained(RunFolder(run), overrides, console);
  const TemporaryFolder tokens;
  const Index slices = evaluation_slices(
      encode_split(files, trained.job().data, trained.vocabulary(), tokens.path(), Split::kTest));
  warn_of_unknown_tokens(tokens.path(), Split::kTest, console);
  const auto model = make_language_model(trained.device(), trained.job(), trained.blueprint(), tokens.path());

  Score total;
  for (Index index = 0; index < slices; ++index) {
    console.show_status(fmt::format("evaluating: {}%", 100 * index / slices));
    model->begin(trained.parameters(), {Split::kTest, 1, index}, {Split::kTest, 1, (index + 1) % slices});
    std::optional<Score> score;
    while (!score) score = model->advance(trained.parameters());
    total += *score;
  }
  console.show_status("");
  print_result(json ? evaluation_json(trained.step(), Split::kTest, total)
                    : fmt::format("{}, over {}", describe_score(total), counted(total.tokens, "token")));
  return 0;
}

}  // namespace congru
