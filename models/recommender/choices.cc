#include "models/recommender/choices.h"

#include <algorithm>

#include "base/wording.h"
#include "models/init/example_choices.h"

namespace congru::recommender {

namespace {

// Two figures are enough for a person to read and edit.
double rounded(double value) { return std::stod(fmt::format("{:.2g}", value)); }

void choose_model(const Chooser& choose, const Job& given, Index items, Index predictions) {
  const bool tied = choose.is_open("model.tied")
                        ? choose.is_open("model.embedding") || choose.is_open("model.hidden") ||
                              given.model.embedding == given.model.hidden
                        : given.model.tied;
  choose("model.tied", tied, "one table for input and output");
  const Index width = items > 500'000 || predictions < 20'000 ? 64 : 128;
  choose.widths(given, width, tied);
  if (!tied) choose("model.embedding", choose.job().model.hidden);
  choose.optional_layer(given, "model.residual", "residual.down.weight", 2 * choose.job().model.hidden,
                        "a way around the GRU, and a gated layer");
  // The fewer events an item has, the sooner the model learns them by heart.
  choose("model.dropout",
         predictions < 30 * items    ? 0.5
         : predictions < 100 * items ? 0.35
                                     : 0.2,
         "raise it if the valid loss rises");
  if (items > 2'000 && given.train.smoothing == 0)
    choose("model.samples", items > 8'000 ? 2048 : 1024, "a sampled softmax, since the items are many");
}

}  // namespace

std::string choose_keys(const Chooser& choose) {
  const Job given = choose.job();
  const ExampleCensus sessions = take_example_census(given);
  const Index items = sessions.inputs.distinct;
  const Index predictions = sessions.inputs.tokens - sessions.examples;
  // A session that is held out is one that the model cannot learn from, and its last epoch is seldom the
  // worst.
  choose_validation(choose, given, sessions,
                    std::clamp<Index>(sessions.examples / 50, 100, items < 200'000 ? 5'000 : 1'000), 5'000);
  choose_model(choose, given, items, predictions);

  choose("train.length", std::clamp<Index>(round_up(sessions.usual_length, 10), 20, 200));
  const Index length = choose.job().train.length;
  ExampleCensus windows;
  for (const Index own : sessions.lengths)
    windows.examples += given.data.history == History::kAll ? divide_up(own - 1, length) : 1;
  const Index batch = choose.batch(given, std::max<Index>(4, std::clamp<Index>(predictions / 200, 64, 2048) *
                                                                 windows.examples / predictions));
  const bool is_dense = predictions >= 100 * items;
  choose.schedule(given,
                  epochs_for(3000, batch, windows,
                             predictions >= 5'000'000 ? 4
                             : is_dense               ? 18
                                                      : 12,
                             20),
                  0.005);
  // Weights then forget in a fixed part of the run, however long that is.
  if (const TrainSpec train = choose.job().train;
      train.optimizer.kind == OptimizerKind::kAdam && given.model.from.empty()) {
    const auto steps = static_cast<double>(train.epochs * divide_up(windows.examples, train.batch));
    choose("train.weight_decay", rounded(std::min(0.2, (is_dense ? 4.5 : 2.5) / (train.rate * steps))));
  }
  choose("train.clip", 5.0);
  return fmt::format("A recommender for {} over {}.", counted(sessions.examples, "session"),
                     counted(items, "item"));
}

}  // namespace congru::recommender
