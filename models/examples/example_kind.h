#pragma once

#include "data/batches/example_batch.h"
#include "models/network.h"

namespace congru {

// A network for labelled texts, sessions or pairs, which ends in a softmax over classes.
class ExampleNetwork : public Network<ExampleBatch> {
 public:
  // What the output layer reads: a row for each target.
  virtual Tensor features(Tape& tape, const ExampleBatch& batch) const = 0;
  virtual const ClassOutput& output() const = 0;
  // An answer for each lane. The batch has no targets.
  virtual std::vector<Answer> answer(Evaluator& evaluator, const ExampleBatch& batch,
                                     const LineOptions& options) const = 0;

  void train(Tape& tape, const ExampleBatch& batch) const override {
    output().loss(features(tape, batch), batch.targets.ids, batch.candidates);
  }
  // Before `answer`, and before `evaluate` of pairs.
  virtual void set_lexicon(std::shared_ptr<const Lexicon> lexicon) { lexicon_ = std::move(lexicon); }

 protected:
  // Runs `features`, and scores the targets. The results are with the evaluator.
  Stages score_targets(Evaluator& evaluator, const ExampleBatch& batch, Ranks ranks = {}) const;
  // Runs the pass that has recorded the features, and gives the likeliest classes for each of their rows.
  std::vector<Answer> ranked_answers(Evaluator& evaluator, Tensor features, Ranks ranks) const;
  const Lexicon& lexicon() const { return *lexicon_; }

 private:
  std::shared_ptr<const Lexicon> lexicon_;
};

// To a line of cells with tabs between them. A tab or a line break in the cell becomes a space.
void append_cell(std::string& line, std::string_view cell);

// Reading, batching, training and answering for the kinds that have such a network.
class ExampleKind : public Kind {
 public:
  using Kind::Kind;

  // It chooses only the widths, the validation, the length and the schedule.
  std::string suggest(const Chooser& choose) const override;
  Corpus scan(const Job& job, const Path& token_folder) const override;
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override;
  std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder, Portion portion) const override;
  std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                           Parameters& parameters) const override;

 protected:
  virtual std::unique_ptr<ExampleNetwork> network(ParameterList& list, const Job& job, Sizes sizes) const = 0;
  RecordSample make_layers(ParameterList& list, const Job& job, Sizes sizes) const override;
};

}  // namespace congru
