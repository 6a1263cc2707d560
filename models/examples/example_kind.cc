#include "models/examples/example_kind.h"

#include <algorithm>
#include <cmath>

#include "base/wording.h"
#include "data/example_corpus.h"
#include "models/examples/example_predictor.h"
#include "models/init/example_choices.h"

namespace congru {

Stages ExampleNetwork::score_targets(Evaluator& evaluator, const ExampleBatch& batch, Ranks ranks) const {
  const ConstMatrix kept = evaluator.keep(features(evaluator.begin(), batch));
  co_await evaluator.run();
  co_await evaluator.score(output(), kept, batch.targets.ids, ranks);
}

std::vector<Answer> ExampleNetwork::ranked_answers(Evaluator& evaluator, Tensor features, Ranks ranks) const {
  const Vocabulary& classes = lexicon().classes();
  ranks.count = std::min(ranks.count, classes.size());
  const ConstMatrix kept = evaluator.keep(features);
  evaluator.run().finish();
  evaluator.rank(output(), kept, ranks).finish();
  std::vector<Answer> answers(kept.rows);
  for (Index row = 0; row < kept.rows; ++row) {
    const TokenScore token = evaluator.token(row);
    for (Index rank = 0, count = token.ranks(); rank < count; ++rank) {
      const Ranked one = token.ranked(rank);
      answers[row].ranked.emplace_back(classes.token(one.id), std::exp(token.log_probability(one.logit)));
    }
  }
  return answers;
}

void append_cell(std::string& line, std::string_view cell) {
  if (!line.empty()) line += '\t';
  for (const char letter : cell) line += letter == '\t' || letter == '\n' || letter == '\r' ? ' ' : letter;
}

std::string ExampleKind::suggest(const Chooser& choose) const {
  const ExampleCensus census = take_example_census(choose.job());
  const Job given = choose.job();
  choose.widths(given, 64, true);
  choose_validation(choose, given, census, 5'000);
  const Index batch = choose.batch(given, std::clamp<Index>(census.examples / 40, 4, 32));
  choose("train.length", std::clamp<Index>(round_up(census.usual_length, 32), 64, 1024));
  choose.schedule(given, epochs_for(2000, batch, census, 4, 30), 0.003);
  choose("train.clip", 5.0);
  return fmt::format("A {} for {}.", rules().name, counted(census.examples, rules().data.unit));
}

Corpus ExampleKind::scan(const Job& job, const Path& token_folder) const {
  return scan_examples(job, token_folder);
}

Corpus ExampleKind::encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const {
  return encode_examples(job, lexicon, token_folder);
}

RecordSample ExampleKind::make_layers(ParameterList& list, const Job& job, Sizes sizes) const {
  const std::shared_ptr<const ExampleNetwork> made = network(list, job, sizes);
  const DataForm& data = rules().data;
  const bool has_one_label = data.is(ExampleForm::kLabelledText) && data.labels_in == nullptr;
  return [made, has_one_label, form = data.examples, samples = job.model.samples](Tape& tape, Index lanes,
                                                                                  Index length) {
    const std::vector<TokenId> tokens(length);
    ExampleBatch batch;
    batch.examples.assign(lanes, {tokens, Tokens(tokens).first(has_one_label ? 1 : length)});
    batch.arrange(form);
    batch.candidates.make_up(std::ssize(batch.targets.ids), samples);
    made->train(tape, batch);
  };
}

std::unique_ptr<Model> ExampleKind::model(const Parts& parts, const Path& token_folder,
                                          Portion portion) const {
  const DataForm& data = rules().data;
  ParameterList list(parts.model_info);
  std::unique_ptr<ExampleNetwork> made = network(list, parts.job, {});
  if (data.is(ExampleForm::kPair))
    made->set_lexicon(
        std::make_shared<Lexicon>(Lexicon::load_vocabularies(RunFiles(token_folder).vocabulary(), data)));
  const auto chooser =
      std::make_shared<ExampleChooser>(data.examples, parts.job.train, token_folder, portion);
  const auto sampler = std::make_shared<Sampler>(parts.job, token_folder);
  const auto prepare = [chooser, sampler, form = data.examples, &device = parts.device](const Slice& slice,
                                                                                        ExampleBatch& batch) {
    chooser->choose(slice, batch);
    batch.arrange(form, padding_for(device, slice));
    if (slice.split == Split::kTrain) sampler->draw(batch.targets.ids, slice.step, batch.candidates);
  };
  return std::make_unique<NetworkModel<ExampleBatch>>(parts, std::move(made), prepare);
}

std::unique_ptr<LinePredictor> ExampleKind::predictor(const Parts& parts, const Lexicon& lexicon,
                                                      Parameters& parameters) const {
  ParameterList list(parts.model_info);
  return std::make_unique<ExamplePredictor>(network(list, parts.job, {}), parts, lexicon, parameters);
}

}  // namespace congru
