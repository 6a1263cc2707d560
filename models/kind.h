#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/batches/portion.h"
#include "data/corpus.h"
#include "job/job_file.h"
#include "models/line_predictor.h"
#include "models/model.h"
#include "models/tape/dry_run.h"

namespace congru {

class Chooser;
class ParameterList;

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

// One thing to answer, from a file in a format that only one kind reads.
struct NamedRequest {
  std::string name;
  std::string text;  // As the kind's LinePredictor takes it.
};

// All that differs between the kinds of model. Nothing outside their own folders knows more of them.
class Kind {
 public:
  explicit Kind(KindRules rules) : rules_(std::move(rules)) {}
  virtual ~Kind() = default;

  const KindRules& rules() const { return rules_; }
  // Reads the training data, chooses the keys that the job leaves open, and returns a line that describes it.
  virtual std::string suggest(const Chooser& choose) const = 0;

  // Reads the job's files into the token folder.
  virtual Corpus scan(const Job& job, const Path& token_folder) const = 0;
  // Only the test split, for a trained model.
  virtual Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const = 0;
  // What `congru predict` finds in a file of the kind's own format. Nothing, if the file is of another.
  virtual std::optional<std::vector<NamedRequest>> requests_in(const Path& /*file*/,
                                                               const Job& /*job*/) const {
    return std::nullopt;
  }

  // The parameters and what computing them takes, as far as the data does not decide that.
  ModelInfo shapes(const Job& job, Sizes sizes) const;
  // For training. Too little data is a UsageError.
  ModelInfo model_info(const Job& job, const Corpus& corpus) const;
  // The table in which a model looks up the tokens that it reads.
  virtual std::string_view input_table() const { return "embedding.weight"; }
  // The tokens or labels that a parameter has a row for, or null if its rows are none such.
  virtual const Vocabulary* rows_of(std::string_view parameter, const Lexicon& lexicon) const;

  virtual std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder,
                                       Portion portion) const = 0;
  // The lexicon and the parameters must outlive it.
  virtual std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                                   Parameters& parameters) const = 0;
  // The flags that mean something to it. Those of `congru predict` are "temperature", "top", "beam", "length"
  // and "exclude-seen", and those of `congru eval` are "at", "last", "length" and "exclude-seen".
  virtual std::vector<std::string_view> options() const { return {}; }
  virtual std::vector<std::string_view> evaluation_options() const { return {}; }

  // Of an evaluation, beside the loss.
  virtual std::vector<Figure> figures(const Job& job, const Score& score) const = 0;
  virtual std::vector<LabelFigures> figures_by_label(const Score& /*score*/) const { return {}; }
  // The commonest first.
  virtual std::vector<Confusion> confusions(const Score& /*score*/) const { return {}; }
  // What makes the figures worse than they need be.
  virtual std::vector<std::string> warnings(const Score& /*score*/) const { return {}; }
  // What train.keep and train.patience go by. More is better.
  virtual double quality(const Job& job, const Score& score) const {
    return figures(job, score).front().value;
  }

 protected:
  // Makes the model's layers, and returns what records their training pass on made-up data.
  virtual RecordSample make_layers(ParameterList& list, const Job& job, Sizes sizes) const = 0;
  // Adds what the data decides. By default that is the steps of an epoch and the memory of an evaluation, for
  // data that is separate examples.
  virtual void fit(const Job& job, const Corpus& corpus, const RecordSample& sample,
                   ModelInfo& model_info) const;

 private:
  KindRules rules_;
};

// Those that models/CMakeLists.txt lists. The first is the default.
std::vector<std::unique_ptr<Kind>> all_kinds();
std::vector<KindRules> rules_of_all_kinds();
// An unknown one is an Error.
std::unique_ptr<Kind> kind_named(std::string_view name);
inline std::unique_ptr<Kind> kind_of(const Job& job) { return kind_named(job.model.kind); }
// For messages, as "a, b or c".
std::string kind_names(std::size_t first = 0);

// Among all kinds.
inline Job resolve_job(const Settings& settings, Files files = Files::kMustExist,
                       const std::vector<Host>& allocation = {}) {
  return resolve_job(rules_of_all_kinds(), settings, files, allocation);
}

}  // namespace congru
