// A reader's keys, columns and figures.

#include "base/wording.h"
#include "data/tables/formats.h"
#include "job/keys.h"
#include "models/reader/choices.h"
#include "models/reader/network.h"
#include "models/reader/scan.h"
#include "models/reader/scores.h"

namespace congru::reader {
namespace {

KindRules kind_rules() {
  const auto check = [](const Job& job, const Settings& settings) {
    if (job.data.tokens == TokenKind::kSubword)
      refuse(*settings.find("data.tokens"),
             R"("punctuation", "word" or "char" for a reader, which reads each word's letters itself)");
  };
  return {.name = "reader",
          .data = {.examples = ExampleForm::kOwn,
                   .unit = "question",
                   .columns = question_columns(),
                   .input_count = 2,
                   .has_characters = true},
          .chosen_keys = usual_keys_and({"data.tokens", "data.lowercase", "data.min_count", "model.layers",
                                         "model.longest_answer", "train.keep"}),
          .own_keys = {{"model.character_embedding", 8},
                       {"model.character_hidden", 50},
                       {"model.longest_answer", 15}},
          .fixed_keys = {{"model.bidirectional", "true", "which reads the whole passage first"},
                         {"model.tied", "false", "which points at words and has no output table"},
                         {"model.samples", "0", "which points at words and has no classes"},
                         {"train.smoothing", "0", "which points at words and has no classes"}},
          .check = check};
}

class ReaderKind final : public Kind {
 public:
  ReaderKind() : Kind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }

  Corpus scan(const Job& job, const Path& token_folder) const override {
    return scan_questions(job, token_folder);
  }

  Corpus encode(const Job& job, const Lexicon& lexicon, const Path& token_folder) const override {
    return encode_questions(job, lexicon, token_folder);
  }

  std::optional<std::vector<NamedRequest>> requests_in(const Path& file, const Job& job) const override {
    std::vector<Passage> passages;
    if (extension_of(file) != ".json" || !read_records(file, job.data, passages)) return std::nullopt;
    std::vector<NamedRequest> requests;
    for (const Passage& passage : passages) {
      for (const Question& question : passage.questions)
        requests.push_back({question.name, passage.text + '\t' + replaced(question.text, '\t', " ")});
    }
    return requests;
  }

  const Vocabulary* rows_of(std::string_view parameter, const Lexicon& lexicon) const override {
    return parameter == "character_embedding.weight" ? &lexicon.characters.value()
                                                     : Kind::rows_of(parameter, lexicon);
  }

  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    const double percent = 100 / score.tally(kQuestions);
    return {{"exact_match", percent * score.tally(kExactMatches), 2}, {"f1", percent * score.tally(kF1), 2}};
  }
  double quality(const Job& job, const Score& score) const override {
    return figures(job, score).back().value;
  }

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
};

}  // namespace

std::unique_ptr<Kind> make_kind() { return std::make_unique<ReaderKind>(); }

}  // namespace congru::reader
