#include "worker/models/example_kind.h"

#include <algorithm>
#include <cmath>

#include "ops/upload_ahead.h"
#include "worker/data/example_corpus.h"
#include "worker/data/prefetcher.h"
#include "worker/models/example_predictor.h"

namespace congru {
namespace {

class ExampleModel final : public Model {
 public:
  ExampleModel(ExampleForm form, std::unique_ptr<Architecture> layers, const Job& job,
               const Path& token_folder, Portion portion)
      : dropout_(job.model.dropout),
        seed_(job.train.seed),
        layers_(std::move(layers)),
        feature_gradient_(layers_->device),
        batches_(form, job, token_folder, portion),
        prefetcher_([this](const Slice& slice, ExampleBatch& batch) { batches_.prepare(slice, batch); }) {
    if (form != ExampleForm::kPair) return;
    layers_->set_lexicon(
        lexicon_.emplace(Lexicon::load_vocabularies(RunFiles(token_folder).vocabulary(), job.model.kind)));
  }

  void begin(Parameters& parameters, const Slice& slice, const Slice& likely_next) override {
    batch_ = &prefetcher_.take(slice, likely_next);
    layers_->request(*batch_, pulls_.lookups);
    if (slice.split == Split::kTrain) upload_batch_ahead();
    pulls_.open(parameters, slice);
    score_ = {};
    features_.reset();
    if (slice.split != Split::kTrain) evaluation_ = layers_->score(pulls_, *batch_, score_);
  }

  bool can_advance(const Parameters& parameters) const override {
    const bool opening = pulls_.slice.split == Split::kTrain && !features_;
    return opening ? layers_->ends.can_go_forward(parameters) : Model::can_advance(parameters);
  }

  std::optional<Score> advance(Parameters& parameters) override {
    if (pulls_.slice.split != Split::kTrain)
      return evaluation_.resume() ? std::nullopt : std::optional(score_);
    TokenEnds& ends = layers_->ends;
    if (!features_)
      features_ =
          layers_->forward(parameters, *batch_, {{dropout_, seed_, pulls_.slice.step, batch_->lanes}, true});
    if (!can_advance(parameters)) return std::nullopt;
    const ConstMatrix features = *features_;
    ends.train_output(parameters, features, batch_->targets.ids,
                      feature_gradient_.resize(features.rows, features.cols));
    layers_->backward(parameters, *batch_, feature_gradient_.view());
    ends.push(parameters);
    return Score{ends.output().total_loss(), features.rows};
  }

 private:
  void upload_batch_ahead() const {
    layers_->ends.upload_ahead(batch_->rows, batch_->targets.ids);
    upload_ahead(layers_->device, batch_->source);
    for (const Ragged* side : {&batch_->inputs, &batch_->targets}) {
      for (const Ids list : {Ids(side->lengths), Ids(side->rows)}) upload_ahead(layers_->device, list);
    }
  }

  double dropout_;
  Index seed_;
  std::unique_ptr<Architecture> layers_;
  std::optional<Lexicon> lexicon_;
  Dense feature_gradient_;
  Pulls pulls_;
  const ExampleBatch* batch_ = nullptr;
  std::optional<ConstMatrix> features_;  // Once a training slice has gone forward.
  Score score_;
  Stages evaluation_;
  ExampleBatches batches_;
  Prefetcher<ExampleBatch> prefetcher_;
};

}  // namespace

std::vector<Answer> Architecture::ranked_answers(Pulls& pulls, ConstMatrix features, Ranks ranks) {
  const Vocabulary& classes = lexicon().classes();
  ranks.count = std::min(ranks.count, classes.size());
  ends.output().rank(pulls, features, ranks).finish();
  std::vector<Answer> answers(features.rows);
  for (Index row = 0; row < features.rows; ++row) {
    const TokenScore token = ends.output().token(row);
    for (Index rank = 0, count = token.ranks(); rank < count; ++rank) {
      const Ranked one = token.ranked(rank);
      answers[row].ranked.emplace_back(classes.token(one.id), std::exp(token.log_probability(one.logit)));
    }
  }
  return answers;
}

void append_cell(std::string& line, std::string_view cell) {
  if (!line.empty()) line += '\t';
  for (const char letter : cell) line += letter == '\t' || letter == '\n' || letter == '\r' ? ' ' : letter;
}

Corpus ExampleKind::scan(const Job& job, const Path& token_folder) const {
  return scan_examples(job, token_folder);
}

Corpus ExampleKind::encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const {
  return encode_examples(job, lexicon, token_folder);
}

std::unique_ptr<Model> ExampleKind::model(const Parts& parts, const Path& token_folder,
                                          Portion portion) const {
  return std::make_unique<ExampleModel>(form_of(parts.job.model.kind), architecture(parts), parts.job,
                                        token_folder, portion);
}

std::unique_ptr<LinePredictor> ExampleKind::predictor(const Parts& parts, const Lexicon& lexicon,
                                                      Parameters& parameters) const {
  return std::make_unique<ExamplePredictor>(architecture(parts), parts.job, lexicon, parameters);
}

void ExampleKind::fit(const Job& job, const Corpus& corpus, ModelInfo& model_info) const {
  const Corpus::Part& train = corpus[Split::kTrain];
  const Corpus::Part& valid = corpus[Split::kValid];
  const Corpus::Part& test = corpus[Split::kTest];
  model_info.steps_per_epoch = divide_up(train.size, job.train.batch);
  Workload& work = model_info.workload;
  work.longest = train.longest;
  // The embedded tokens with their padding, and the features with their gradient.
  work.activation_floats += {2 * job.model.embedding + 2 * std::max(job.model.embedding, job.model.hidden)};
  const Index evaluated = std::max(valid.evaluation_tokens, test.evaluation_tokens);
  work.evaluation_floats =
      evaluated * work.activation_floats.each_token + (evaluated > 0 ? kCpuLogitBudget : 0);
  // The shuffle's pool; the evaluations' lists; and the mapped ids, as far as the kernel is likely to keep
  // them.
  work.host_bytes += 3200 * job.train.batch + 48 * (valid.size + test.size) +
                     std::min<Index>(train.size * (16 + 4 * train.longest), 1 << 26);
}

}  // namespace congru
