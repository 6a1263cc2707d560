// An embedding, a GRU, and a softmax over the next token.

#include "models/language/network.h"

#include <numeric>

#include "data/text/detokenizer.h"
#include "models/decoding/token_sampler.h"
#include "models/language/batches.h"
#include "ops/random.h"

namespace congru::language {
namespace {

class LanguageModel final : public Network<Batch> {
 public:
  // The evaluator's slots. The states take turns in two.
  enum Slot : std::size_t { kFeatures, kOutputs, kStarts, kStates };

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

  // Begins a pass that moves the state past those ids, and returns the GRU's outputs. If only some of the
  // state's lanes go on, `kept` names them.
  Tensor read(Evaluator& evaluator, Ids ids, Index lanes, State& state, Ids kept = {}) const {
    Tape& tape = evaluator.begin();
    state.ids.build(ids);
    const Tensor before = state.values.empty() ? Tensor() : tape.constant(state.values);
    const GruOutput next = gru_({.sequence = embedding_(tape, state.ids),
                                 .lanes = lanes,
                                 .initial_state = kept.empty() ? before : take_rows(before, kept),
                                 .wants_final_state = true});
    state.values = evaluator.keep(next.final_state, kStates + ++state.parts % 2);
    return next.sequence;
  }

  const ClassOutput& output() const { return output_; }
  const GruShape& shape() const { return gru_.shape(); }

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
        device_(parts.device),
        evaluator_(parts, parameters) {}

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override {
    constexpr Index kMostLanes = 256;
    constexpr Index kMostLogits = 1 << 22;
    // A GPU's products round by the number of rows, so there a line's draws would depend on its neighbours.
    const Index lanes =
        device_.on_host() ? std::clamp<Index>(kMostLogits / lexicon_.inputs.size(), 1, kMostLanes) : 1;
    std::vector<Answer> answers;
    for (Index first = 0; first < std::ssize(lines); first += lanes) {
      const auto group = lines.subspan(first, chunk(std::ssize(lines), first, lanes).count);
      for (Text& text : continue_together(group, options.first_line + first, options)) {
        text.answer.text = detokenize(text.ids, lexicon_.inputs, rules_.tokens);
        text.answer.log_probability =
            text.total / static_cast<double>(text.ids.size() + (text.answer.cut ? 0 : 1));
        answers.push_back(std::move(text.answer));
      }
    }
    return answers;
  }

 private:
  struct Text {
    Index number = 0;  // Of its line.
    Answer answer;
    std::vector<TokenId> ids;
    double total = 0;  // Their log-probability.
  };

  // The output layer, which takes most of the time, is read once for a token of every line.
  std::vector<Text> continue_together(std::span<const std::string> lines, Index first_number,
                                      const LineOptions& options) {
    Evaluator& evaluator = evaluator_.get();
    const Index lanes = std::ssize(lines);
    const GruShape& shape = model_.shape();
    const Matrix states = evaluator.room({lanes, shape.layers * shape.hidden}, LanguageModel::kStarts);
    const Matrix outputs = evaluator.room({lanes, shape.hidden}, LanguageModel::kFeatures);
    std::vector<Text> texts;
    for (Index lane = 0; lane < lanes; ++lane) {
      texts.push_back(read_prompt(evaluator, lines[lane], first_number + lane, options,
                                  states.row_range({lane, 1}), outputs.row_range({lane, 1})));
    }

    const Index limit = options.length.value_or(rules_.tokens == TokenKind::kChar ? 500 : 100);
    const Index classes = lexicon_.inputs.size();
    LanguageModel::State state{.values = states};
    ConstMatrix features = outputs;
    std::vector<Index> live(lanes);
    std::iota(live.begin(), live.end(), 0);
    for (Index written = 1;; ++written) {
      const Matrix room = evaluator.room({features.rows, classes}, LanguageModel::kOutputs);
      evaluator.logits(model_.output(), features, room).finish();
      std::vector<float> logits = evaluator.to_host(room);
      std::vector<Index> kept;
      std::vector<Index> tokens;
      for (Index row = 0; row < features.rows; ++row) {
        Text& text = texts[live[row]];
        if (!add_token(text, std::span(logits).subspan(row * classes, classes), options)) continue;
        live[kept.size()] = live[row];
        kept.push_back(row);
        tokens.push_back(text.ids.back());
      }
      if (kept.empty() || written == limit) return texts;
      features = evaluator.keep(model_.read(evaluator, tokens, std::ssize(tokens), state, kept),
                                LanguageModel::kFeatures);
      evaluator.run().finish();
    }
  }

  Text read_prompt(Evaluator& evaluator, std::string_view line, Index number, const LineOptions& options,
                   Matrix last_state, Matrix last_output) {
    constexpr Index kStepsAtOnce = 1024;
    std::vector<Index> prompt{kEndOfLine};
    Splitter(rules_, options.source).split(line, number, [&](std::string_view token) {
      prompt.push_back(lexicon_.inputs.find(token));
    });
    LanguageModel::State state;
    ConstMatrix outputs;
    for (Index first = 0; first < std::ssize(prompt); first += kStepsAtOnce) {
      const Ids part = Ids(prompt).subspan(first, chunk(std::ssize(prompt), first, kStepsAtOnce).count);
      outputs = evaluator.keep(model_.read(evaluator, part, 1, state), LanguageModel::kOutputs);
      evaluator.run().finish();
    }
    device_.copy(state.values, last_state, Write::kAssign);
    device_.copy(outputs.row_range({outputs.rows - 1, 1}), last_output, Write::kAssign);
    const auto is_unknown = [&](Index id) { return lexicon_.is_unknown_input(id); };
    return {number,
            {.tokens = std::ssize(prompt) - 1, .unknown_tokens = std::ranges::count_if(prompt, is_unknown)}};
  }

  // Returns whether the text goes on.
  bool add_token(Text& text, std::span<float> logits, const LineOptions& options) {
    // Subwords can spell any text, so <unk> would only be a mistake.
    if (rules_.subwords) logits[kUnknown] = -INFINITY;
    const auto [id, log_probability] = sampler_.draw(
        logits, options,
        random_fraction(low_word(options.seed), RandomUse::kPrediction, text.number, std::ssize(text.ids)));
    text.total += log_probability;
    text.answer.cut = id != kEndOfLine;
    if (text.answer.cut) text.ids.push_back(id);
    return text.answer.cut;
  }

  LanguageModel model_;
  TextRules rules_;
  const Lexicon& lexicon_;
  Device& device_;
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
