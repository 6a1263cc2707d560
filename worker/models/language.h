#pragma once

#include <memory>
#include <optional>

#include "worker/data/corpus.h"
#include "worker/data/windows.h"
#include "worker/layers/output.h"
#include "worker/layers/recurrent.h"
#include "worker/model.h"

namespace congru {

// The parameters' shapes alone, which is all that a trained model needs.
Blueprint language_blueprint(const Job& job, Index vocabulary);
// For training. A text that is too short for the batch is a UsageError.
Blueprint language_blueprint(const Job& job, const Corpus& corpus);

// An embedding, a GRU, and a softmax over the next token.
struct LanguageLayers {
  LanguageLayers(Device& device, const ModelSpec& spec, const Blueprint& blueprint);

  Table embedding;
  std::optional<Table> untied_vectors;
  Recurrent gru;
  Output output;
  Table carried_state;
};

std::unique_ptr<Model> make_language_model(Device& device, const Job& job, const Blueprint& blueprint,
                                           const Path& token_folder, Portion portion = {});

}  // namespace congru
