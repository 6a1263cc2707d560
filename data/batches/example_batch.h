#pragma once

#include <map>
#include <vector>

#include "data/batches/candidates.h"
#include "data/batches/portion.h"
#include "data/batches/ragged.h"
#include "data/batches/references.h"
#include "data/batches/shuffle.h"

namespace congru {

// The examples of one slice, or of one replica's part of it.
struct ChosenExamples {
  Range lanes;  // Within the step's whole batch.
  std::vector<Example> examples;
  std::vector<std::string_view> references;  // In an evaluation, if its split has them.
};

// Chooses the examples of any slice from those in the token folder.
class ExampleChooser {
 public:
  ExampleChooser(ExampleForm form, const TrainSpec& train, Path token_folder, Portion portion)
      : form_(form),
        train_(train),
        token_folder_(std::move(token_folder)),
        portion_(portion),
        shuffle_(form, train) {}

  void choose(const Slice& slice, ChosenExamples& chosen);

 private:
  struct Evaluation {
    Evaluation(ExampleForm form, const Path& stem)
        : stored(stem), examples(all_posed(form, stored)), groups(examples) {
      if (form == ExampleForm::kPair || form == ExampleForm::kOwn) references.emplace(stem);
    }

    Examples stored;
    std::vector<Example> examples;
    LengthGroups groups;
    std::optional<References> references;
  };

  ExampleForm form_;
  TrainSpec train_;
  Path token_folder_;
  Portion portion_;
  Shuffle shuffle_;
  std::optional<Examples> training_;
  std::map<Split, Evaluation> evaluations_;
};

// Labelled texts, sessions or pairs, ready for a model.
struct ExampleBatch : ChosenExamples {
  Ragged inputs;
  Ragged targets;
  RowIndex input_ids;
  std::vector<Index> fed;  // Of pairs, what a decoder reads: the targets, one step late.
  RowIndex fed_ids;
  Candidates candidates;  // In training, under a sampled softmax.

  // Makes all but the candidates from `examples`.
  void arrange(ExampleForm form, Padding padding = Padding::kToLongest);
};

}  // namespace congru
