#pragma once

#include <string>

#include "job/run_files.h"
#include "worker/data/tokenizer.h"
#include "worker/data/vocabulary.h"

namespace congru {

// The rows of a model's first table, and the classes of its output.
struct Sizes {
  Index inputs = kEndOfLine + 1;
  Index classes = inputs;
};

// All that a model keeps of its training data beside the weights: vocab.json, and any subword models.
struct Lexicon {
  static constexpr Index kLeastExtraLength = 10;

  Vocabulary inputs;
  std::optional<Vocabulary> own_classes;  // A classifier's labels, or a translator's target.
  std::shared_ptr<const Subwords> input_subwords;
  std::shared_ptr<const Subwords> target_subwords;
  // A recommender's commonest items, each with its share of the events.
  std::vector<std::pair<TokenId, double>> popular;
  // A translation may have twice its source's tokens, and this many more.
  Index extra_length = kLeastExtraLength;
  // Where data.columns has numbers, the same by the names of the training table, so that `predict` finds the
  // columns in a table of another layout.
  Columns column_names;

  const Vocabulary& classes() const { return own_classes ? *own_classes : inputs; }
  Sizes sizes() const { return {inputs.size(), classes().size()}; }
  // Subwords spell what they lack in bytes, of which the model knows little.
  bool is_unknown_input(TokenId id) const {
    return id == kUnknown || (input_subwords && id >= Subwords::kBytes.first && id < Subwords::kBytes.end());
  }

  TextRules input_rules(const Job& job) const;
  TextRules target_rules(const Job& job) const;

  // With <unk> and <eos> alone, and no labels.
  static Lexicon empty(ModelKind kind);
  static Lexicon load(const RunFiles& folder, const Job& job);
  // Without the subword models.
  static Lexicon load_vocabularies(const Path& path, ModelKind kind);
  void save(const RunFiles& folder, ModelKind kind) const;
  std::string to_json(ModelKind kind) const;
};

}  // namespace congru
