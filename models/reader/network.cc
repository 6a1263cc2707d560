// Marks the answer to a question in a passage: R-Net (Wang et al., 2017), with dot-product attention. Each
// word is also told whether the other text has it too, which saves epochs.

#include "models/reader/network.h"
#include <cmath>

#include "base/error.h"
#include "base/line_reader.h"
#include "data/example_reader.h"
#include "data/text/unicode.h"
#include "models/reader/answers.h"
#include "models/reader/batch.h"
#include "models/reader/scores.h"

namespace congru::reader {
namespace {

GruShape both_ways(Index inputs, Index hidden) { return {inputs, hidden, 1, true}; }

// Each word of the passage reads a memory. A gate then chooses what the GRU sees of the two.
class GatedAttention {
 public:
  GatedAttention(ParameterList& list, const std::string& name, Index width, const ModelSpec& spec)
      : query_(list, name + ".query", width, spec.hidden, LinearLayer::kWithoutBias),
        key_(list, name + ".key", width, spec.hidden, LinearLayer::kWithoutBias),
        gate_(list, name + ".gate", 2 * width, 2 * width, LinearLayer::kWithoutBias),
        gru_(list, name + ".gru", both_ways(2 * width, spec.hidden), spec) {}

  Tensor operator()(Tensor passage, const Ragged& passages, Tensor memory, Ids memory_lengths) const {
    const Tensor queries = relu(query_(dropout(passage)));
    const Tensor keys = relu(key_(dropout(memory)));
    const Tensor read = attend(scale(queries, usual_bound(keys.cols())), keys, memory, memory_lengths);
    const Tensor joined = dropout(join_columns({passage, read}));
    return gru_(gated(joined, gate_(joined)), passages);
  }

 private:
  LinearLayer query_;
  LinearLayer key_;
  LinearLayer gate_;
  GruLayers gru_;
};

// Additive attention. A word's score is the product of one learnt query with tanh(its projection + the
// state's).
class Pointer {
 public:
  Pointer(ParameterList& list, const std::string& name, Index hidden, bool has_state)
      : memory_(list, name + ".memory", 2 * hidden, hidden),
        score_(list, name + ".score", hidden, 1, LinearLayer::kWithoutBias) {
    if (has_state) state_.emplace(list, name + ".state", 2 * hidden, hidden, LinearLayer::kWithoutBias);
  }

  Tensor query(Tape& tape, const Ragged& texts) const { return repeat(score_.weight(tape), texts.lanes()); }
  Tensor project(Tensor memory) const { return memory_(memory); }
  Tensor keys(Tensor projected, Tensor state, const Ragged& texts) const {
    return tanh(add(projected, repeat(state_.value()(state), texts.steps)));
  }

 private:
  LinearLayer memory_;
  LinearLayer score_;
  std::optional<LinearLayer> state_;
};

class Reader final : public Network<Batch> {
 public:
  Reader(ParameterList& list, const Job& job, Sizes sizes)
      : spec_(job.model),
        tokens_(job.data.tokens),
        embedding_(list, "embedding", sizes.inputs, spec_, usual_bound(spec_.embedding)),
        character_embedding_(list, {"character_embedding.weight",
                                    {sizes.characters, letter_width()},
                                    Storage::kDense,
                                    usual_bound(letter_width())}),
        character_gru_(list, "character_gru", both_ways(letter_width(), spec_.own("model.character_hidden")),
                       spec_),
        encoder_(make_encoder(list)),
        match_(list, "match", 2 * spec_.hidden * spec_.layers, spec_),
        self_match_(list, "self_match", 2 * spec_.hidden, spec_),
        summary_(list, "summary", spec_.hidden, false),
        pointer_(list, "pointer", spec_.hidden, true),
        pointer_gru_(list, "pointer_gru", {2 * spec_.hidden, 2 * spec_.hidden}, spec_) {}

  void train(Tape& tape, const Batch& batch) const override {
    const auto [first, last] = scores(tape, batch);
    position_loss(first, batch.passages.lengths, batch.firsts);
    position_loss(last, batch.passages.lengths, batch.lasts);
  }

  Stages evaluate(Evaluator& evaluator, const Batch& batch, Score& score) const override {
    std::vector<AnswerEnds> ends;
    co_await find_ends(evaluator, batch, ends);
    for (std::size_t lane = 0; lane < ends.size(); ++lane)
      tally(batch.examples[lane], batch.references[lane], tokens_, ends[lane], choose(ends[lane]), score);
  }

  Stages find_ends(Evaluator& evaluator, const Batch& batch, std::vector<AnswerEnds>& ends) const {
    const auto [first, last] = scores(evaluator.begin(), batch);
    const ConstMatrix kept = evaluator.keep(join_columns({first, last}));
    co_await evaluator.run();
    const std::vector<float> all = evaluator.to_host(kept);
    for (Index lane = 0; lane < kept.rows; ++lane) {
      const auto own = std::span(all).subspan(lane * kept.cols);
      const Index length = batch.passages.lengths[lane];
      ends.emplace_back(own.first(length), own.subspan(batch.passages.steps, length));
    }
  }

  Range choose(const AnswerEnds& ends) const { return ends.likeliest(spec_.own("model.longest_answer")); }

 private:
  struct Encoded {
    Tensor all_layers;
    Tensor top;
  };

  // Of each position as the answer's first word, and as its last: [lanes, the passages' steps].
  std::pair<Tensor, Tensor> scores(Tape& tape, const Batch& batch) const {
    const Texts& passages = batch.passages;
    const Texts& questions = batch.questions;
    const Tensor words = embed(tape, batch);
    const Tensor passage = encode(words, passages).all_layers;
    const Encoded question = encode(words, questions);
    const Tensor matched = match_(passage, passages, question.all_layers, questions.lengths);
    const Tensor memory = dropout(self_match_(matched, passages, matched, passages.lengths));

    const Tensor asked = dropout(question.top);
    const Tensor summary_keys = tanh(summary_.project(asked));
    const Tensor state = attend(summary_.query(tape, questions), summary_keys, asked, questions.lengths);
    const Tensor query = pointer_.query(tape, passages);
    const Tensor projected = pointer_.project(memory);
    const Tensor first_keys = pointer_.keys(projected, state, passages);
    const Tensor read = attend(query, first_keys, memory, passages.lengths);
    const Tensor next_state = pointer_gru_({read, passages.lanes(), {}, state}).sequence;
    const Tensor last_keys = pointer_.keys(projected, next_state, passages);
    return {lane_products(query, first_keys, passages.lanes()),
            lane_products(query, last_keys, passages.lanes())};
  }

  // For each different word: its vector, and the last state in each direction over its letters.
  Tensor embed(Tape& tape, const Batch& batch) const {
    const Tensor vectors = embedding_(tape, batch.word_ids);
    const Tensor letters = pad(character_embedding_(tape, batch.letter_ids), batch.letters);
    return join_columns(
        {vectors,
         character_gru_({letters, batch.letters.lanes(), batch.letters.lengths, {}, true}).final_state});
  }

  Encoded encode(Tensor words, const Texts& texts) const {
    const Tensor vectors =
        dropout(expand_rows(take_rows(words, texts.place_ids.distinct()), texts.place_ids));
    std::array<Tensor, kMostLayers> layers{
        encoder_[0](join_columns({vectors, upload(words.tape(), texts.flags, kFlags)}), texts)};
    for (Index layer = 1; layer < spec_.layers; ++layer)
      layers.at(layer) = encoder_[layer](dropout(layers.at(layer - 1)), texts);
    return {join_columns(std::span(layers).first(spec_.layers)), layers.at(spec_.layers - 1)};
  }

  Index letter_width() const { return spec_.own("model.character_embedding"); }

  std::vector<GruLayers> make_encoder(ParameterList& list) const {
    std::vector<GruLayers> layers;
    for (Index layer = 0; layer < spec_.layers; ++layer) {
      const Index inputs =
          layer == 0 ? spec_.embedding + character_gru_.shape().output() + kFlags : 2 * spec_.hidden;
      layers.emplace_back(list, fmt::format("encoder.{}", layer), both_ways(inputs, spec_.hidden), spec_);
    }
    return layers;
  }

  ModelSpec spec_;
  TokenKind tokens_;
  Embedding embedding_;
  Embedding character_embedding_;
  GruLayers character_gru_;
  std::vector<GruLayers> encoder_;
  GatedAttention match_;
  GatedAttention self_match_;
  Pointer summary_;
  Pointer pointer_;
  GruLayers pointer_gru_;
};

// A line is a passage, a tab and a question. If either is empty, so is the answer.
class ReaderPredictor final : public LinePredictor {
 public:
  ReaderPredictor(ParameterList list, const Parts& parts, const Lexicon& lexicon, Parameters& parameters)
      : job_(parts.job), reader_(list, job_, {}), lexicon_(lexicon), evaluator_(parts, parameters) {}

  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options) override {
    Speller speller(job_, lexicon_);
    std::vector<Asked> asked;
    for (Index line = 0; line < std::ssize(lines); ++line) {
      Asked one = read(lines[line], fmt::format("{}:{}", options.source, options.first_line + line), speller);
      one.line = line;
      if (!one.input.empty() && one.target.size() > kQuestion) asked.push_back(std::move(one));
    }
    std::vector<Example> examples;
    for (const Asked& one : asked) examples.push_back({one.input, one.target});

    std::vector<Answer> answers(lines.size());
    const LengthGroups groups(examples);
    for (Index group = 0; group < groups.size(); ++group) {
      batch_.examples.clear();
      for (const Index at : groups[group]) batch_.examples.push_back(examples[at]);
      batch_.arrange(speller.spellings());
      std::vector<AnswerEnds> ends;
      reader_.find_ends(evaluator_.get(), batch_, ends).finish();
      for (std::size_t lane = 0; lane < ends.size(); ++lane) {
        const Asked& one = asked[groups[group][lane]];
        answers[one.line] = answer_of(one, ends[lane], speller);
      }
    }
    return answers;
  }

 private:
  struct Asked {
    std::string_view passage;
    std::vector<TokenId> input;
    std::vector<TokenId> target;
    Index line = 0;
  };

  Asked read(std::string_view line, const std::string& place, Speller& speller) const {
    const std::size_t tab = line.rfind('\t');
    if (tab == std::string_view::npos && !stripped(line).empty()) {
      throw UsageError(
          "{}: the line has no tab; give a passage, a tab and a question, or a table with the columns "
          "passage and question (name others with --set data.columns.passage=NAME --set "
          "data.columns.question=NAME)",
          place);
    }
    Asked asked{.passage = line.substr(0, tab), .target = std::vector<TokenId>(kQuestion)};
    const std::string_view question = line.substr(asked.passage.size());
    speller.append(asked.passage, words_in(asked.passage, job_.data.tokens), asked.input);
    speller.append(question, words_in(question, job_.data.tokens), asked.target);
    check_length(std::max(std::ssize(asked.input), std::ssize(asked.target)), place);
    return asked;
  }

  Answer answer_of(const Asked& asked, const AnswerEnds& ends, const Speller& speller) const {
    const Range words = reader_.choose(ends);
    const Range bytes = bytes_of(asked.passage, job_.data.tokens, words);
    const std::string_view text = asked.passage.substr(bytes.first, bytes.count);
    const Tokens question = Tokens(asked.target).subspan(kQuestion);
    return {
        .text = std::string(text),
        .tokens = std::ssize(asked.input) + std::ssize(question),
        .unknown_tokens = speller.unknown_in(asked.input) + speller.unknown_in(question),
        .place = Range{characters_before(asked.passage, bytes.first), characters_before(text, bytes.count)},
        .score = std::exp(ends.log_probability(words))};
  }

  Job job_;
  Reader reader_;
  const Lexicon& lexicon_;
  LocalEvaluator evaluator_;
  Batch batch_;
};

}  // namespace

// Questions count as a quarter of their passages' length, and half of the words as different ones.
RecordSample record_sample(ParameterList& list, const Job& job, Sizes sizes) {
  return [made = std::make_shared<Reader>(list, job, sizes)](Tape& tape, Index lanes, Index length) {
    std::vector<TokenId> numbers(lanes * length + kQuestion);
    for (std::size_t at = 0; at < numbers.size(); ++at) numbers[at] = at / 2;
    Batch batch;
    for (Index lane = 0; lane < lanes; ++lane)
      batch.examples.push_back({Tokens(numbers).subspan(lane * length, length),
                                Tokens(numbers).first(kQuestion + divide_up(length, 4))});
    batch.arrange(std::vector<Spelling>(numbers.size(), {.letter_count = kMostLetters}));
    made->train(tape, batch);
  };
}

std::unique_ptr<Model> make_model(const Parts& parts, const Path& token_folder, Portion portion) {
  ParameterList list(parts.model_info);
  const auto chooser =
      std::make_shared<ExampleChooser>(ExampleForm::kOwn, parts.job.train, token_folder, portion);
  const auto spellings = std::make_shared<MappedArray<Spelling>>(spellings_file(token_folder));
  const auto prepare = [chooser, spellings, &device = parts.device](const Slice& slice, Batch& batch) {
    chooser->choose(slice, batch);
    batch.arrange(spellings->values(), padding_for(device, slice));
  };
  return std::make_unique<NetworkModel<Batch>>(parts, std::make_unique<Reader>(list, parts.job, Sizes{}),
                                               prepare);
}

std::unique_ptr<LinePredictor> make_predictor(const Parts& parts, const Lexicon& lexicon,
                                              Parameters& parameters) {
  return std::make_unique<ReaderPredictor>(ParameterList(parts.model_info), parts, lexicon, parameters);
}

}  // namespace congru::reader
