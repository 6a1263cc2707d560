#pragma once

#include <optional>

#include "models/kind.h"

namespace congru {

// The weights that a run starts from where they are not all random: those of model.init or model.from, with
// each row moved to where its token now is, and the vectors of model.vectors.
class StartingModel {
 public:
  // Weights that do not fit are a UsageError. The arguments must outlive it.
  StartingModel(const Job& job, const Corpus& corpus, const ModelInfo& model_info);

  // The file of model.init or model.from, or an empty path.
  const Path& source() const { return source_; }
  // If not, the servers can load `source` as it is, or draw their weights.
  bool must_be_written() const { return earlier_.has_value() || !corpus_.vector_places.empty(); }
  // A few rows at a time. `token_folder` is the one that the corpus was scanned into.
  void write(const Path& token_folder, const Path& path) const;
  // What is kept and what is new, or an empty text.
  std::string summary() const;

 private:
  // For each of a parameter's rows, its row in `source`, or kUnseen. Empty if the rows are not tokens.
  std::vector<TokenId> earlier_rows(const ParameterSpec& spec) const;

  const Job& job_;
  const Corpus& corpus_;
  const ModelInfo& model_info_;
  std::unique_ptr<Kind> kind_;
  Path source_;
  std::optional<Lexicon> earlier_;  // If it numbers tokens otherwise than the corpus does.
};

}  // namespace congru
