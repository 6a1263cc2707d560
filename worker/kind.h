#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/data/corpus.h"
#include "worker/data/portion.h"
#include "worker/line_predictor.h"
#include "worker/model.h"

namespace congru {

// A score as users know it, such as the accuracy.
struct Figure {
  std::string key;  // In metrics.jsonl.
  double value = 0;
  int decimals = 4;
};

struct LabelFigures {
  double precision = 0;  // 0 if it was never predicted.
  double recall = 0;
  Index texts = 0;
};

// How often a label was taken for another.
struct Confusion {
  Index label = 0;
  Index predicted = 0;
  Index texts = 0;
};

// What a model is made from. The model info must outlive it.
struct Parts {
  Device& device;
  const Job& job;
  const ModelInfo& model_info;
};

// All that differs between the kinds of model. Nothing outside worker/models/ knows more of them.
class Kind {
 public:
  virtual ~Kind() = default;

  // Reads the job's files into the token folder.
  virtual Corpus scan(const Job& job, const Path& token_folder) const = 0;
  // Only the test split, for a trained model.
  virtual Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const = 0;

  // The parameters' shapes alone, which is all that a trained model needs.
  virtual ModelInfo shapes(const Job& job, Sizes sizes) const = 0;
  // The table in which a model looks up the tokens that it reads.
  virtual std::string_view input_table() const { return "embedding.weight"; }
  // The tokens or labels that a parameter has a row for, or null if its rows are none such.
  const Vocabulary* rows_of(std::string_view parameter, const Lexicon& lexicon) const;
  // For training. Too little data is a UsageError.
  ModelInfo model_info(const Job& job, const Corpus& corpus) const;

  virtual std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder,
                                       Portion portion) const = 0;
  // The lexicon and the parameters must outlive it.
  virtual std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                                   Parameters& parameters) const = 0;
  // Which of LineOptions' "temperature", "top", "beam", "length" and "exclude-seen" mean something.
  virtual std::vector<std::string_view> options() const = 0;

  // Of an evaluation, beside the loss.
  virtual std::vector<Figure> figures(const Score& score) const = 0;
  virtual std::vector<LabelFigures> figures_by_label(const Score& /*score*/) const { return {}; }
  // The commonest first.
  virtual std::vector<Confusion> confusions(const Score& /*score*/) const { return {}; }
  // What makes the figures worse than they need be.
  virtual std::vector<std::string> warnings(const Score& /*score*/) const { return {}; }
  // What train.keep and train.patience go by. More is better.
  virtual double quality(const Score& score) const { return figures(score).front().value; }

 protected:
  // With what every kind needs, and no parameters yet.
  static ModelInfo blank_model_info(const ModelSpec& spec);
  // Adds what the data decides: the steps of an epoch, starting values, and the memory of an evaluation.
  virtual void fit(const Job& job, const Corpus& corpus, ModelInfo& model_info) const = 0;
};

std::unique_ptr<Kind> kind_of(const Job& job);

}  // namespace congru
