// An embedding, a GRU, and a softmax over the next token.

#include "models/language/network.h"
#include "data/text/detokenizer.h"
#include "models/decoding/token_sampler.h"
#include "models/language/batches.h"
#include "ops/random.h"

namespace congru::language {
namespace {

class LanguageModel final : public Network<Batch> {
 public:
  // The evaluator's slots. The states take turns in two.
  enum Slot : std::size_t { kFeatures, kOutputs, kStates };

  LanguageModel(ParameterList& list, const Job& job, Sizes sizes)
      : embedding_(ClassOutput::embedding(list, sizes.inputs, job.model, kTableBound)),
        gru_(list, "gru", {job.model.embedding, job.model.hidden, job.model.layers}, job.model),
        output_(list, job, job.model.hidden, sizes.classes, kTableBound),
        carried_state_(list.add(
            {"gru.state", {job.train.batch, job.model.layers * job.model.hidden}, Storage::kCarried})) {}

  void train(Tape& tape, const Batch& batch) const override {
    const Tensor carried = look_up(tape, carried_state_, batch.lane_ids);
    const GruOutput read = gru_({.sequence = dropout(embedding_(tape, batch.input_ids)),
                                 .lanes = batch.lanes.count,
                                 .initial_state = batch.continues ? carried : Tensor(),
                                 .wants_final_state = true});
    carry(read.final_state, carried_state_, batch.lane_ids);
    output_.loss(dropout(read.sequence), batch.targets, batch.candidates);
  }

  Stages evaluate(Evaluator& evaluator, const Batch& batch, Score& score) const override {
    const Index lanes = batch.lanes.count;
    const Matrix outputs = evaluator.room({std::ssize(batch.inputs), gru_.shape().hidden}, kOutputs);
    State state;
    for (Index first = 0; first < outputs.rows; first += kStepsEvaluatedAtOnce * lanes) {
      const Range rows = chunk(outputs.rows, first, kStepsEvaluatedAtOnce * lanes);
      copy_out(read(evaluator, Ids(batch.inputs).subspan(rows.first, rows.count), lanes, state),
               outputs.row_range(rows));
      co_await evaluator.run();
    }
    const ConstMatrix features =
        evaluator.keep(take_rows(evaluator.begin().constant(outputs), batch.scored), kFeatures);
    co_await evaluator.run();
    co_await evaluator.score(output_, features, batch.targets);
    score = {evaluator.total_loss(), std::ssize(batch.targets)};
  }

  // What goes on from one part of a text to the next.
  struct State {
    ConstMatrix values;  // Absent at the start.
    std::size_t parts = 0;
    RowIndex ids;
  };

  // Begins a pass that moves the state past those ids, and returns the GRU's outputs.
  Tensor read(Evaluator& evaluator, Ids ids, Index lanes, State& state) const {
    Tape& tape = evaluator.begin();
    state.ids.build(ids);
    const GruOutput next =
        gru_({.sequence = embedding_(tape, state.ids),
              .lanes = lanes,
              .initial_state = state.values.empty() ? Tensor() : tape.constant(state.values),
              .wants_final_state = true});
    state.values = evaluator.keep(next.final_state, kStates + ++state.parts % 2);
    return next.sequence;
  }

  const ClassOutput& output() const { return output_; }

 private:
  static constexpr float kTableBound = 0.1F;

  Embedding embedding_;
  GruLayers gru_;
  ClassOutput output_;
  ParameterId carried_state_;
};

// Continues lines of text. Lines with different numbers get different random draws.
class Continuation final : public LinePredictor {
 public:
  Continuation(ParameterList list, const Parts& parts, const Lexicon& lexicon, Parameters& parameters)
      : model_(list, parts.job, {}),
        rules_(lexicon.input_rules(parts.job)),
        lexicon_(lexicon),
        evaluator_(parts, parameters) {}

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override {
    std::vector<Answer> answers;
    for (const std::string& line : lines)
      answers.push_back(after(line, options.first_line + std::ssize(answers), options));
    return answers;
  }

 private:
  Answer after(std::string_view line, Index number, const LineOptions& options) {
    std::vector<Index> prompt{kEndOfLine};
    Splitter(rules_, options.source).split(line, number, [&](std::string_view token) {
      prompt.push_back(lexicon_.inputs.find(token));
    });
    LanguageModel::State state;
    std::vector<float> logits = logits_after(prompt, state);

    const auto is_unknown = [&](Index id) { return lexicon_.is_unknown_input(id); };
    Answer answer{.tokens = std::ssize(prompt) - 1,
                  .unknown_tokens = std::ranges::count_if(prompt, is_unknown),
                  .cut = true};
    const Index limit = options.length.value_or(rules_.tokens == TokenKind::kChar ? 500 : 100);
    std::vector<TokenId> ids;
    double total = 0;
    while (answer.cut && std::ssize(ids) < limit) {
      const Index id = sampler_.draw(
          logits, options,
          random_fraction(low_word(options.seed), RandomUse::kPrediction, number, std::ssize(ids)));
      total += log_probability(logits, id);
      answer.cut = id != kEndOfLine;
      if (!answer.cut) break;
      ids.push_back(id);
      logits = logits_after({&id, 1}, state);
    }
    answer.text = detokenize(ids, lexicon_.inputs, rules_.tokens);
    answer.log_probability = total / static_cast<double>(ids.size() + (answer.cut ? 0 : 1));
    return answer;
  }

  std::vector<float> logits_after(Ids ids, LanguageModel::State& state) {
    constexpr Index kStepsAtOnce = 1024;
    Evaluator& evaluator = evaluator_.get();
    ConstMatrix features;
    for (Index first = 0; first < std::ssize(ids); first += kStepsAtOnce) {
      const Ids part = ids.subspan(first, chunk(std::ssize(ids), first, kStepsAtOnce).count);
      features = evaluator.keep(model_.read(evaluator, part, 1, state), LanguageModel::kFeatures);
      evaluator.run().finish();
    }
    const Matrix room = evaluator.room({1, lexicon_.inputs.size()}, LanguageModel::kOutputs);
    evaluator.logits(model_.output(), features.row_range({features.rows - 1, 1}), room).finish();
    std::vector<float> logits = evaluator.to_host(room);
    // Subwords can spell any text, so <unk> would only be a mistake.
    if (rules_.subwords) logits[kUnknown] = -INFINITY;
    return logits;
  }

  LanguageModel model_;
  TextRules rules_;
  const Lexicon& lexicon_;
  LocalEvaluator evaluator_;
  TokenSampler sampler_;
};

}  // namespace

RecordSample record_sample(ParameterList& list, const Job& job, Sizes sizes) {
  return [made = std::make_shared<LanguageModel>(list, job, sizes), samples = job.model.samples](
             Tape& tape, Index lanes, Index length) {
    const std::vector<Index> tokens(lanes * length);
    Batch batch{{.lanes = {0, lanes}, .continues = true, .inputs = tokens, .targets = tokens}};
    batch.index();
    batch.candidates.make_up(std::ssize(tokens), samples);
    made->train(tape, batch);
  };
}

std::unique_ptr<Model> make_model(const Parts& parts, const Path& token_folder, Portion portion) {
  ParameterList list(parts.model_info);
  const auto batches = std::make_shared<Batches>(parts.job, token_folder, portion);
  return std::make_unique<NetworkModel<Batch>>(
      parts, std::make_unique<LanguageModel>(list, parts.job, Sizes{}),
      [batches](const Slice& slice, Batch& batch) { batches->prepare(slice, batch); });
}

std::unique_ptr<LinePredictor> make_predictor(const Parts& parts, const Lexicon& lexicon,
                                              Parameters& parameters) {
  return std::make_unique<Continuation>(ParameterList(parts.model_info), parts, lexicon, parameters);
}

}  // namespace congru::language
