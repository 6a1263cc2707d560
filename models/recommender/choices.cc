#include "models/recommender/choices.h"

#include <algorithm>

#include "base/wording.h"
#include "models/init/example_choices.h"

namespace congru::recommender {

std::string choose_keys(const Chooser& choose) {
  const Job given = choose.job();
  const ExampleCensus sessions = first_census(choose, given);
  const Index items = sessions.inputs.distinct;
  const Index predictions = sessions.inputs.tokens - sessions.examples;
  choose_validation(choose, given, sessions, items < 200'000 ? 5'000 : 1'000);
  const bool tied = choose.is_open("model.tied")
                        ? choose.is_open("model.embedding") || choose.is_open("model.hidden")
                        : given.model.tied;
  choose("model.tied", tied, "one table for input and output");
  choose.widths(given, items < 5'000 || items > 500'000 ? 64 : 96, tied);
  choose("model.dropout", 0.3, "raise it if the valid loss rises");
  if (items > 5'000 && given.train.smoothing == 0)
    choose("model.samples", 2048, "a sampled softmax, since the items are many");
  const Index length = std::clamp<Index>(round_up(sessions.usual_length, 10), 20, 500);
  const Index each_step = std::clamp<Index>(predictions / 200, 64, 1024);
  const Index batch = std::max<Index>(4, each_step * sessions.examples / predictions);
  choose.batch(given, batch);
  choose("train.length", length);
  choose.schedule(given, epochs_for(3000, batch, sessions, predictions < 5'000'000 ? 10 : 4, 20), 0.005);
  choose("train.clip", 5.0);
  return fmt::format("A recommender for {} over {}.", counted(sessions.examples, "session"),
                     counted(items, "item"));
}

}  // namespace congru::recommender
