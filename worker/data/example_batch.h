#pragma once

#include <map>
#include <vector>

#include "worker/data/examples.h"
#include "worker/data/portion.h"
#include "worker/data/references.h"
#include "worker/data/shuffle.h"
#include "worker/data/token_rows.h"

namespace congru {

// Sequences of different lengths. Their tokens are listed lane after lane, without padding.
struct Ragged {
  std::vector<Index> lengths;
  Index steps = 0;          // The longest.
  std::vector<Index> ids;   // With kUnknown for kUnseen.
  std::vector<Index> rows;  // Of each token in the padded, time-major form.

  void assign(std::span<const Example> examples, Tokens Example::*side);
  Index lanes() const { return std::ssize(lengths); }
  Index padded_rows() const { return steps * lanes(); }
};

// Some examples, ready for a model.
struct ExampleBatch {
  Range lanes;  // Within the step's whole batch.
  std::vector<Example> examples;
  std::vector<std::string_view> references;  // Of pairs, in an evaluation.
  Ragged inputs;
  Ragged targets;
  std::vector<Index>
      fed;          // To the embedding before the output: the inputs or, of pairs, the targets one step late.
  TokenRows rows;   // For `fed` and the targets.
  RowIndex source;  // Of pairs, the inputs.

  // Makes the rest from `examples`. Only training has a sampler.
  void arrange(ExampleForm form, Sampler* sampler = nullptr, Index step = 0);
};

// Makes the batch of any slice. It touches no device, so it can run ahead on another thread.
class ExampleBatches {
 public:
  ExampleBatches(ExampleForm form, const Job& job, const Path& token_folder, Portion portion)
      : form_(form),
        train_(job.train),
        token_folder_(token_folder),
        portion_(portion),
        shuffle_(form, job.train),
        sampler_(job, token_folder) {}

  void prepare(const Slice& slice, ExampleBatch& batch);

 private:
  struct Evaluation {
    Evaluation(ExampleForm form, const Path& stem)
        : stored(stem), examples(all_posed(form, stored)), groups(examples) {
      if (form == ExampleForm::kPair) references.emplace(stem);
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
  Sampler sampler_;
  std::optional<Examples> training_;
  std::map<Split, Evaluation> evaluations_;
};

}  // namespace congru
