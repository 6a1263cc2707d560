// An encoder, a decoder and attention. Attention reads the decoder's output and is not fed back, so in
// training the decoder is one GRU over the whole target.

#include "worker/layers/encoder.h"
#include "worker/models/beams.h"
#include "worker/models/bleu.h"
#include "worker/models/example_kind.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

constexpr Index kUsualBeam = 5;

class TranslatorLayers final : public Architecture {
 public:
  explicit TranslatorLayers(const Parts& parts)
      : Architecture(parts),
        spec_(parts.job.model),
        spaced_(parts.job.data.tokens == TokenKind::kWord),
        encoder_(device, parts.model_info, spec_),
        decoder_(device, parts.model_info, "gru", forward_gru(spec_), spec_.dropout > 0),
        combine_(device, parts.model_info, "combine") {}

  void request(const ExampleBatch& batch, std::vector<Lookup>& lookups) const override {
    encoder_.request(batch, lookups);
    ends.request(batch.rows, lookups);
  }

  ConstMatrix forward(Parameters& parameters, const ExampleBatch& batch, const Pass& pass) override {
    masks_ = pass.masks;
    start_ = encoder_.read(parameters, batch, masks_.from_site(spec_.layers + 1), pass.training);
    ConstMatrix combined = attend(parameters, decoder_.forward(parameters, batch.targets,
                                                               {.values = ends.embed(parameters, batch.rows),
                                                                .initial_state = start_,
                                                                .masks = masks_,
                                                                .training = pass.training,
                                                                .drops_output = false}));
    if (masks_.active()) {
      masks_.apply(device, spec_.layers, combined, scratch_.resize(combined.rows, combined.cols));
      combined = scratch_.view();
    }
    return unpad(combined, batch.targets.rows, features_);
  }

  void backward(Parameters& parameters, const ExampleBatch& batch, Matrix feature_gradient) override {
    const Matrix gradient =
        pad(device, feature_gradient, batch.targets.rows, scratch_.resize(combined_.rows, combined_.cols));
    masks_.apply(device, spec_.layers, gradient, gradient);
    device.tanh_backward(combined_, gradient);
    const Matrix joined = joined_gradient_.resize(joined_.rows(), joined_.cols());
    combine_.backward(parameters, gradient, joined);
    device.copy(joined.col_range(half(0)), decoder_.output_gradient(), Write::kAssign);
    encoder_.attention_backward(joined.col_range(half(1)), decoder_.output_gradient());
    decoder_.backward(parameters, ends.input_gradient(), start_gradient_.resize(start_.rows, start_.cols));
    encoder_.backward(parameters, batch, start_gradient_.view());
  }

  Stages score(Pulls& pulls, const ExampleBatch& batch, Tokens blanks, Score& score) override {
    const ConstMatrix features = forward(*pulls.parameters, batch, {});
    for (Stages sweep = ends.output().score(pulls, features, batch.targets.ids); sweep.resume();)
      co_await kNextStage;
    score.loss = ends.output().total_loss();
    score.tokens = features.rows;
    Beams beams(batch.inputs.lengths, kUsualBeam);
    for (Stages steps = search(pulls, beams, kUsualBeam); steps.resume();) co_await kNextStage;
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane) {
      const Tokens target = batch.examples[lane].target;
      tally_bleu(beams.translation(lane), target.first(target.size() - 1), blanks, score);
    }
  }

  std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options,
                             const Vocabulary& classes) override {
    const Index width = options.beam.value_or(kUsualBeam);
    start_ = encoder_.read(*pulls.parameters, batch, {}, false);
    Beams beams(batch.inputs.lengths, width);
    search(pulls, beams, width).finish();
    std::vector<Answer> answers(batch.inputs.lanes());
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane) {
      std::string& text = answers[lane].text;
      for (const TokenId id : beams.translation(lane))
        (text += spaced_ && !text.empty() ? " " : "") += classes.token(id);
    }
    return answers;
  }

 private:
  Range half(Index which) const { return {which * spec_.hidden, spec_.hidden}; }

  // What the output layer reads, for each of the decoder's padded outputs.
  ConstMatrix attend(Parameters& parameters, ConstMatrix outputs) {
    const Matrix joined = joined_.resize(outputs.rows, 2 * spec_.hidden);
    device.copy(outputs, joined.col_range(half(0)), Write::kAssign);
    encoder_.attend(outputs, joined.col_range(half(1)));
    combined_ = combine_.forward(parameters, joined);
    device.tanh(combined_);
    return combined_;
  }

  // Attention takes a sentence's hypotheses as if they were its time steps.
  Stages search(Pulls& pulls, Beams& beams, Index width) {
    Parameters& parameters = *pulls.parameters;
    for (ConstMatrix states = start_; !beams.done(); states = next_state_.view()) {
      last_tokens_.assign(beams.tokens());
      ends.request(last_tokens_, pulls.lookups);
      if (pulls.send()) co_await kNextStage;
      const ConstMatrix state = unpad(states, beams.parents(), state_);
      const ConstMatrix outputs =
          decoder_.plain().forward(parameters, {.lanes = state.rows,
                                                .values = ends.embed(parameters, last_tokens_),
                                                .initial_state = state,
                                                .final_state = next_state_.resize(state.rows, state.cols)});
      const Matrix queries =
          pad(device, outputs, beams.rows(), scratch_.resize(beams.slots() * start_.rows, spec_.hidden));
      const ConstMatrix features = unpad(attend(parameters, queries), beams.rows(), features_);
      for (Stages sweep = ends.output().rank(pulls, features, {width}); sweep.resume();) co_await kNextStage;
      beams.grow([this](Index hypothesis) { return ends.output().token(hypothesis); });
    }
  }

  ModelSpec spec_;
  bool spaced_;
  Encoder encoder_;
  RaggedGru decoder_;
  Affine combine_;
  Masks masks_;
  ConstMatrix start_;
  Matrix combined_;
  TokenRows last_tokens_;
  Dense joined_{device};  // The decoder's outputs, beside what they attend to.
  Dense joined_gradient_{device};
  Dense start_gradient_{device};
  Dense features_{device};
  Dense scratch_{device};
  Dense state_{device};
  Dense next_state_{device};
};

class Translator final : public ExampleKind {
 public:
  Translator() : ExampleKind(ExampleForm::kPair) {}

  ModelInfo shapes(const Job& job, Sizes sizes) const override {
    const ModelSpec& spec = job.model;
    ModelInfo model_info = blank_model_info(spec);
    Encoder::declare(model_info, spec, sizes.inputs);
    TokenEnds::declare_embedding(model_info, spec, sizes.classes, usual_bound(spec.embedding));
    Recurrent::declare(model_info, "gru", forward_gru(spec), spec.dropout > 0);
    Affine::declare(model_info, "combine", {spec.embedding, 2 * spec.hidden});
    TokenEnds::declare_output(model_info, spec, {sizes.classes, spec.embedding}, usual_bound(spec.embedding));
    model_info.workload.need({Operation::kRanking});
    model_info.workload.activation_floats += {4 * spec.hidden + 2 * spec.embedding};
    return model_info;
  }

  std::vector<std::string_view> options() const override { return {"beam"}; }
  std::vector<Figure> figures(const Score& score) const override { return {{"bleu", bleu_of(score), 2}}; }

 private:
  std::unique_ptr<Architecture> architecture(const Parts& parts) const override {
    return std::make_unique<TranslatorLayers>(parts);
  }

  void fit(const Job& job, const Corpus& corpus, ModelInfo& model_info) const override {
    ExampleKind::fit(job, corpus, model_info);
    TokenEnds::start_from_frequencies(model_info, corpus.counts);
    // Attention's weights, and in training their gradient.
    Workload& work = model_info.workload;
    work.activation_floats += {2 * corpus[Split::kTrain].longest};
    const auto weights = [&](Split split) { return corpus[split].evaluation_tokens * corpus[split].longest; };
    work.evaluation_floats += std::max(weights(Split::kValid), weights(Split::kTest));
  }
};

}  // namespace

std::unique_ptr<Kind> translator_kind() { return std::make_unique<Translator>(); }

}  // namespace congru
