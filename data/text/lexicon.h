#pragma once

#include <string>

#include "data/text/tokenizer.h"
#include "data/text/vocabulary.h"
#include "job/run_files.h"

namespace congru {

// The rows of a model's first table, and the classes of its output.
struct Sizes {
  Index inputs = kEndOfLine + 1;
  Index classes = inputs;
  Index characters = kEndOfLine + 1;
};

// All that a model keeps of its training data beside the weights: vocab.json, and any subword models.
struct Lexicon {
  static constexpr Index kLeastExtraLength = 10;

  Vocabulary inputs;
  std::optional<Vocabulary> own_classes;  // The labels of texts, or the targets of pairs.
  std::optional<Vocabulary> characters;   // See DataForm::has_characters.
  std::shared_ptr<const Subwords> input_subwords;
  std::shared_ptr<const Subwords> target_subwords;
  // The sessions' commonest items, each with its share of the events.
  std::vector<std::pair<TokenId, double>> popular;
  // A translation may have twice its source's tokens, and this many more.
  Index extra_length = kLeastExtraLength;
  // Where data.columns has numbers, the same by the names of the training table, so that `predict` finds the
  // columns in a table of another layout.
  Columns column_names;
  bool of_pairs = false;

  const Vocabulary& classes() const { return own_classes ? *own_classes : inputs; }
  Sizes sizes() const { return {inputs.size(), classes().size(), characters ? characters->size() : 0}; }
  bool has_same_tokens(const Lexicon& other) const {
    return inputs == other.inputs && classes() == other.classes() && characters == other.characters;
  }
  // Subwords spell what they lack in bytes, of which the model knows little.
  bool is_unknown_input(TokenId id) const {
    return id == kUnknown || (input_subwords && id >= Subwords::kBytes.first && id < Subwords::kBytes.end());
  }

  TextRules input_rules(const Job& job) const;
  TextRules target_rules(const Job& job) const;

  // With <unk> and <eos> alone, and no labels.
  static Lexicon empty(const DataForm& form);
  static Lexicon load(const RunFiles& folder, const Job& job);
  // Without the subword models.
  static Lexicon load_vocabularies(const Path& path, const DataForm& form);
  void save(const RunFiles& folder) const;
  std::string to_json() const;
};

}  // namespace congru
