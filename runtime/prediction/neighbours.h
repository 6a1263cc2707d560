#pragma once

#include "runtime/prediction/trained_model.h"

namespace congru {

// Finds the words or items whose vectors, in the table that a model reads, are nearest by their cosine.
class Neighbours {
 public:
  // The model must be on the CPU, and outlive this.
  explicit Neighbours(TrainedModel& model);

  // The nearest first, each with its cosine, and without the word itself. Several tokens count as the sum of
  // their vectors. Nothing if the model knows none of them.
  std::vector<std::pair<std::string_view, float>> of(std::string_view word, Index top) const;

 private:
  std::vector<TokenId> known_tokens_of(std::string_view word) const;

  const Job& job_;
  const Lexicon& lexicon_;
  ConstMatrix table_;
  std::vector<float> norms_;
};

}  // namespace congru
