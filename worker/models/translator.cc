// An encoder, a decoder and attention. Attention reads the decoder's output and is not fed back, so in
// training the decoder is one GRU over the whole target.

#include <fmt/core.h>

#include "base/wording.h"
#include "job/keys.h"
#include "worker/data/detokenizer.h"
#include "worker/layers/encoder.h"
#include "worker/models/beams.h"
#include "worker/models/bleu.h"
#include "worker/models/bleu_tokens.h"
#include "worker/models/example_kind.h"
#include "worker/models/kinds.h"

namespace congru {
namespace {

constexpr Index kUsualBeam = 5;
// An evaluation's tally of the translations that reached their limit.
constexpr Index kCutTally = kBleuTallies;

class TranslatorLayers final : public Architecture {
 public:
  explicit TranslatorLayers(const Parts& parts)
      : Architecture(parts),
        spec_(parts.job.model),
        data_(parts.job.data),
        evaluation_length_(parts.job.eval.length),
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

  void set_lexicon(const Lexicon& lexicon) override {
    Architecture::set_lexicon(lexicon);
    bleu_tokenizer_ = bleu_tokenizer(data_, lexicon.classes());
  }

  Stages score(Pulls& pulls, const ExampleBatch& batch, Score& score) override {
    const ConstMatrix features = forward(*pulls.parameters, batch, {});
    for (Stages sweep = ends.output().score(pulls, features, batch.targets.ids); sweep.resume();)
      co_await kNextStage;
    score.loss = ends.output().total_loss();
    score.tokens = features.rows;
    Beams beams(limits_for(batch, evaluation_length_), kUsualBeam);
    for (Stages steps = search(pulls, beams, kUsualBeam); steps.resume();) co_await kNextStage;
    score.tallies.resize(kCutTally + 1);
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane) {
      const Answer made = answer_of(beams.translation(lane));
      tally_bleu(made.text, batch.references[lane], bleu_tokenizer_, score);
      score.tallies[kCutTally] += made.cut ? 1 : 0;
    }
  }

  std::vector<Answer> answer(Pulls& pulls, const ExampleBatch& batch, const LineOptions& options) override {
    const Index width = options.beam.value_or(kUsualBeam);
    start_ = encoder_.read(*pulls.parameters, batch, {}, false);
    Beams beams(limits_for(batch, options.length), width);
    search(pulls, beams, width).finish();
    std::vector<Answer> answers;
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane)
      answers.push_back(answer_of(beams.translation(lane)));
    return answers;
  }

 private:
  std::vector<Index> limits_for(const ExampleBatch& batch, std::optional<Index> given) const {
    std::vector<Index> limits;
    for (const Index source : batch.inputs.lengths)
      limits.push_back(given.value_or(2 * source + lexicon().extra_length));
    return limits;
  }

  Answer answer_of(const Beams::Result& result) const {
    return {.text = detokenize(result.ids, lexicon().classes(), data_.target_tokens()),
            .log_probability = result.log_probability,
            .cut = result.cut};
  }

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
    // Plain text has no <unk>. Words and characters keep it, so that their output shows where one is missing.
    const bool plain =
        data_.target_tokens() == TokenKind::kSubword || data_.target_tokens() == TokenKind::kPunctuation;
    const Ranks ranks{width, plain ? kUnknown + 1 : 0};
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
      for (Stages sweep = ends.output().rank(pulls, features, ranks); sweep.resume();) co_await kNextStage;
      beams.grow([this](Index hypothesis) { return ends.output().token(hypothesis); });
    }
  }

  ModelSpec spec_;
  DataSpec data_;
  std::optional<Index> evaluation_length_;
  BleuTokens bleu_tokenizer_ = BleuTokens::kNone;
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
  Corpus scan(const Job& job, const Path& token_folder) const override {
    Corpus corpus = ExampleKind::scan(job, token_folder);
    prepare_bleu(job, corpus.lexicon, token_folder, corpus.remarks);
    return corpus;
  }
  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    Corpus corpus = ExampleKind::encode(job, lexicon, token_folder);
    prepare_bleu(job, lexicon, token_folder, corpus.remarks);
    return corpus;
  }

  std::string_view input_table() const override { return "source_embedding.weight"; }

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

  std::vector<std::string_view> options() const override { return {"beam", "length"}; }
  std::vector<Figure> figures(const Score& score) const override { return {{"bleu", bleu_of(score), 2}}; }
  std::vector<std::string> warnings(const Score& score) const override {
    const auto cut = static_cast<Index>(score.tally(kCutTally));
    if (cut == 0) return {};
    return {
        fmt::format("{} had not ended at the limit on length, and {} cut; `congru eval` and `congru predict` "
                    "take a higher --length",
                    counted(cut, "translation"), cut == 1 ? "was" : "were")};
  }

 private:
  // Workers score plain text, so they need to know what the ids stand for.
  static void prepare_bleu(const Job& job, const Lexicon& lexicon, const Path& token_folder,
                           Remarks& remarks) {
    write_atomically(RunFiles(token_folder).vocabulary(), lexicon.to_json(ModelKind::kTranslator));
    remarks.notes.push_back(
        fmt::format("BLEU is as sacreBLEU gives it with tokenize=\"{}\"{} (data.bleu)",
                    kBleuNames.at(static_cast<std::size_t>(bleu_tokenizer(job.data, lexicon.classes()))),
                    job.data.lowercase ? ", in lowercase" : ""));
  }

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

std::unique_ptr<Kind> translator_kind(const Job& /*job*/) { return std::make_unique<Translator>(); }

}  // namespace congru
