#pragma once

#include "worker/data/example_batch.h"
#include "worker/kind.h"
#include "worker/layers/masks.h"
#include "worker/layers/token_ends.h"

namespace congru {

// The layers of a kind that learns from separate examples, between the two ends that all such kinds have.
class Architecture {
 public:
  struct Pass {
    Masks masks;
    bool training = false;
  };

  explicit Architecture(const Parts& parts)
      : device(parts.device), ends(parts.device, parts.job, parts.model_info) {}
  virtual ~Architecture() = default;

  virtual void request(const ExampleBatch& batch, std::vector<Lookup>& lookups) const {
    ends.request(batch.rows, lookups);
  }
  // The features that the output layer reads: a row for each target.
  virtual ConstMatrix forward(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) = 0;
  // It pushes its own parameters, and leaves the embedding's gradient with `ends`.
  virtual void backward(Parameters& parameters, const ExampleBatch& batch, Matrix feature_gradient) = 0;

  // Before `answer`, and before a translator's `score`. It must outlive this.
  virtual void set_lexicon(const Lexicon& lexicon) { lexicon_ = &lexicon; }
  virtual Stages score(Pulls& pulls, const ExampleBatch& batch, Score& score) = 0;
  // An answer for each lane. The batch has no targets.
  virtual std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options) = 0;

  Device& device;
  TokenEnds ends;

 protected:
  // The likeliest classes for each row of features.
  std::vector<Answer> ranked_answers(Pulls& pulls, ConstMatrix features, Ranks ranks);
  const Lexicon& lexicon() const { return *lexicon_; }

 private:
  const Lexicon* lexicon_ = nullptr;
};

// To a line of cells with tabs between them. A tab or a line break in the cell becomes a space.
void append_cell(std::string& line, std::string_view cell);

// Reading, batching, training and answering for those kinds.
class ExampleKind : public Kind {
 public:
  Corpus scan(const Job& job, const Path& token_folder) const override;
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override;
  std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder, Portion portion) const override;
  std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                           Parameters& parameters) const override;

 protected:
  virtual std::unique_ptr<Architecture> architecture(const Parts& parts) const = 0;
  void fit(const Job& job, const Corpus& corpus, ModelInfo& model_info) const override;
};

}  // namespace congru
