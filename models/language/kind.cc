// A language model's keys and figures.

#include <cmath>

#include "base/error.h"
#include "data/tables/column_choice.h"
#include "data/text_corpus.h"
#include "models/language/batches.h"
#include "models/language/choices.h"
#include "models/language/network.h"

namespace congru::language {
namespace {

KindRules kind_rules() {
  return {
      .name = "language",
      .data = {.columns = {text_column()}},
      .chosen_keys = usual_keys_and(
          {"data.tokens", "data.normalize", "data.min_count", "model.layers", "model.tied", "model.samples"}),
      .fixed_keys = {{"data.holdout_rows", R"("last")", "whose lines follow each other"},
                     {"model.bidirectional", "false", "which would otherwise read what it is to predict"}}};
}

class LanguageKind final : public Kind {
 public:
  LanguageKind() : Kind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }
  Corpus scan(const Job& job, const Path& token_folder) const override {
    return scan_text(job, token_folder);
  }
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    return encode_text(job, lexicon, token_folder);
  }

  std::vector<std::string_view> options() const override { return {"temperature", "top", "length"}; }
  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    return {{"perplexity", std::exp(score.mean()), score.mean() < std::log(10.0) ? 3 : 2}};
  }
  double quality(const Job& /*job*/, const Score& score) const override { return -score.mean(); }

 private:
  RecordSample make_layers(ParameterList& list, const Job& job, Sizes sizes) const override {
    return record_sample(list, job, sizes);
  }

  std::unique_ptr<Model> model(const Parts& parts, const Path& token_folder, Portion portion) const override {
    return make_model(parts, token_folder, portion);
  }

  std::unique_ptr<LinePredictor> predictor(const Parts& parts, const Lexicon& lexicon,
                                           Parameters& parameters) const override {
    return make_predictor(parts, lexicon, parameters);
  }

  void fit(const Job& job, const Corpus& corpus, const RecordSample& sample,
           ModelInfo& model_info) const override {
    const Index tokens = corpus[Split::kTrain].size;
    start_output_from_frequencies(model_info, corpus.counts);
    model_info.steps_per_epoch = steps_per_epoch(tokens, job.train);
    Workload& work = model_info.workload;
    const Index evaluated =
        std::max(corpus[Split::kValid].evaluation_tokens, corpus[Split::kTest].evaluation_tokens);
    // The GRU reads a sixteenth of those at a time. Its outputs are kept, and the scored ones copied twice.
    work.evaluation_floats =
        evaluation_floats(model_info, sample, divide_up(evaluated, 16), kStepsEvaluatedAtOnce) +
        3 * evaluated * job.model.hidden;
    // The kernel takes back mapped ids when it needs the memory, so only some of a long text counts.
    work.host_bytes += 4 * std::min<Index>(tokens, 1 << 24);
    if (model_info.steps_per_epoch > 0) return;
    throw UsageError(
        "{} is too short: it has {} tokens to train on, and train.batch = {} needs {}; add text, or lower "
        "train.batch to {} or less",
        job.data.train.front(), tokens, job.train.batch, 2 * job.train.batch, std::max<Index>(1, tokens / 2));
  }
};

}  // namespace

std::unique_ptr<Kind> make_kind() { return std::make_unique<LanguageKind>(); }

}  // namespace congru::language
