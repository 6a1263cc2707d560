// An encoder, a decoder and attention. Attention reads the decoder's output and is not fed back, so in
// training the decoder is one GRU over the whole target.

#include "models/translator/network.h"
#include "data/text/detokenizer.h"
#include "models/decoding/beams.h"
#include "models/decoding/bleu_tokens.h"
#include "models/translator/scores.h"

namespace congru::translator {
namespace {

constexpr Index kUsualBeam = 5;

// The width covers both directions.
GruShape encoder_shape(const ModelSpec& spec) {
  return {spec.embedding, spec.hidden / (spec.bidirectional ? 2 : 1), spec.layers, spec.bidirectional};
}

class Translator final : public ExampleNetwork {
 public:
  Translator(ParameterList& list, const Job& job, Sizes sizes)
      : spec_(job.model),
        data_(job.data),
        evaluation_length_(job.eval.length),
        source_embedding_(list, "source_embedding", sizes.inputs, spec_, usual_bound(spec_.embedding)),
        encoder_(list, "encoder", encoder_shape(spec_), spec_),
        bridge_(list, "bridge", spec_.hidden, spec_.hidden),
        key_(list, "key", spec_.hidden, spec_.hidden, LinearLayer::kWithoutBias),
        embedding_(ClassOutput::embedding(list, sizes.classes, spec_, usual_bound(spec_.embedding))),
        decoder_(list, "gru", {spec_.embedding, spec_.hidden, spec_.layers}, spec_),
        combine_(list, "combine", 2 * spec_.hidden, spec_.embedding),
        output_(list, job, spec_.embedding, sizes.classes, usual_bound(spec_.embedding)) {}

  Tensor features(Tape& tape, const ExampleBatch& batch) const override {
    // The decoder's masks are numbered first. Another order would change the results of a run that resumes.
    tape.set_dropout_site(spec_.layers + 1);
    const Source source = encode(tape, batch);
    tape.set_dropout_site(0);
    const Ragged& targets = batch.targets;
    const Tensor fed = dropout(pad(embedding_(tape, batch.fed_ids), targets));
    const Tensor states = decoder_({fed, targets.lanes(), targets.lengths, source.start}).sequence;
    return unpad(dropout(attend_to(source, states)), targets);
  }

  const ClassOutput& output() const override { return output_; }

  void set_lexicon(std::shared_ptr<const Lexicon> given) override {
    ExampleNetwork::set_lexicon(std::move(given));
    bleu_tokenizer_ = bleu_tokenizer(data_, lexicon().classes());
  }

  Stages evaluate(Evaluator& evaluator, const ExampleBatch& batch, Score& score) const override {
    co_await score_targets(evaluator, batch);
    score.loss = evaluator.total_loss();
    score.tokens = std::ssize(batch.targets.ids);
    Beams beams(limits_for(batch, evaluation_length_), kUsualBeam);
    co_await search(evaluator, batch, beams, kUsualBeam);
    score.tallies.resize(kCutTally + 1);
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane) {
      const Answer made = answer_of(beams.translation(lane));
      tally_bleu(made.text, batch.references[lane], bleu_tokenizer_, score);
      score.tallies[kCutTally] += made.cut ? 1 : 0;
    }
  }

  std::vector<Answer> answer(Evaluator& evaluator, const ExampleBatch& batch,
                             const LineOptions& options) const override {
    const Index width = options.beam.value_or(kUsualBeam);
    Beams beams(limits_for(batch, options.length), width);
    search(evaluator, batch, beams, width).finish();
    std::vector<Answer> answers;
    for (Index lane = 0; lane < batch.inputs.lanes(); ++lane)
      answers.push_back(answer_of(beams.translation(lane)));
    return answers;
  }

 private:
  // What the decoder reads of the source.
  struct Source {
    Ids lengths;
    Tensor memory;
    Tensor keys;
    Tensor start;  // The decoder's first state, which is the same in each of its layers.
  };

  Source encode(Tape& tape, const ExampleBatch& batch) const {
    const Ragged& sentences = batch.inputs;
    const Tensor memory =
        encoder_.over_tokens(dropout(pad(source_embedding_(tape, batch.input_ids), sentences)), sentences);
    std::array<Tensor, kMostLayers> start;
    start.fill(tanh(bridge_(pool(Pool::kMean, memory, sentences.lengths))));
    return {sentences.lengths, memory, key_(memory), join_columns(std::span(start).first(spec_.layers))};
  }

  // What the output layer reads, for each of the decoder's padded states.
  Tensor attend_to(const Source& source, Tensor states) const {
    return tanh(combine_(join_columns({states, attend(states, source.keys, source.memory, source.lengths)})));
  }

  // Attention takes a sentence's hypotheses as if they were its time steps.
  Stages search(Evaluator& evaluator, const ExampleBatch& batch, Beams& beams, Index width) const {
    enum Slot : std::size_t { kFeatures, kMemory, kKeys, kStates };  // The states take turns in two.
    const Source source = encode(evaluator.begin(), batch);
    const ConstMatrix memory = evaluator.keep(source.memory, kMemory);
    const ConstMatrix keys = evaluator.keep(source.keys, kKeys);
    ConstMatrix states = evaluator.keep(source.start, kStates);
    co_await evaluator.run();

    // Plain text has no <unk>. Words and characters keep it, so that their output shows where one is missing.
    const bool plain =
        data_.target_tokens() == TokenKind::kSubword || data_.target_tokens() == TokenKind::kPunctuation;
    RowIndex last_tokens;
    for (std::size_t turn = 1; !beams.done(); ++turn) {
      last_tokens.build(beams.tokens());
      Tape& tape = evaluator.begin();
      const Tensor state = take_rows(tape.constant(states), beams.parents());
      const GruOutput next = decoder_({embedding_(tape, last_tokens), state.rows(), {}, state, true});
      const Tensor queries = place_rows(next.sequence, beams.rows(), beams.slots() * batch.inputs.lanes());
      const Tensor combined =
          attend_to({source.lengths, tape.constant(memory), tape.constant(keys)}, queries);
      const ConstMatrix features = evaluator.keep(take_rows(combined, beams.rows()), kFeatures);
      states = evaluator.keep(next.final_state, kStates + turn % 2);
      co_await evaluator.run();
      co_await evaluator.rank(output_, features, {width, plain ? kUnknown + 1 : 0});
      beams.grow([&](Index hypothesis) { return evaluator.token(hypothesis); });
    }
  }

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

  ModelSpec spec_;
  DataSpec data_;
  std::optional<Index> evaluation_length_;
  BleuTokens bleu_tokenizer_ = BleuTokens::kNone;
  Embedding source_embedding_;
  GruLayers encoder_;
  LinearLayer bridge_;
  LinearLayer key_;
  Embedding embedding_;
  GruLayers decoder_;
  LinearLayer combine_;
  ClassOutput output_;
};

}  // namespace

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes) {
  return std::make_unique<Translator>(list, job, sizes);
}

}  // namespace congru::translator
