// A translator's keys, columns and figures.

#include "base/wording.h"
#include "job/keys.h"
#include "models/decoding/bleu_tokens.h"
#include "models/translator/choices.h"
#include "models/translator/network.h"
#include "models/translator/scores.h"

namespace congru::translator {
namespace {

KindRules kind_rules() {
  const ColumnRoles columns{{.key = "source",
                             .usual_names = {"source", "src", "sourcetext"},
                             .other_names = {"input", "prompt", "question", "title"},
                             .usual_number = 1,
                             .joins = true},
                            {.key = "target",
                             .usual_names = {"target", "tgt", "trg", "targettext"},
                             .other_names = {"output", "translation", "response", "answer", "comment"},
                             .usual_number = 2}};
  const auto check = [](const Job& job, const Settings& settings) {
    if (job.model.bidirectional && job.model.hidden % 2 != 0)
      refuse(*settings.find("model.hidden"),
             "even, since each direction of a translator's encoder has half of it");
  };
  return {.name = "translator",
          .data = {.examples = ExampleForm::kPair, .unit = "pair", .columns = columns},
          .chosen_keys = usual_keys_and({"data.tokens", "data.normalize", "data.min_count",
                                         "data.max_vocabulary", "model.bidirectional", "model.tied",
                                         "model.samples", "train.smoothing", "train.keep"}),
          .output_reads_gru = false,
          .check = check};
}

class TranslatorKind final : public ExampleKind {
 public:
  TranslatorKind() : ExampleKind(kind_rules()) {}

  std::string suggest(const Chooser& choose) const override { return choose_keys(choose); }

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

  std::vector<std::string_view> options() const override { return {"beam", "length"}; }
  std::vector<std::string_view> evaluation_options() const override { return {"length"}; }
  std::vector<Figure> figures(const Job& /*job*/, const Score& score) const override {
    return {{"bleu", bleu_of(score), 2}};
  }
  std::vector<std::string> warnings(const Score& score) const override {
    const auto cut = static_cast<Index>(score.tally(kCutTally));
    if (cut == 0) return {};
    return {
        fmt::format("{} had not ended at the limit on length, and {} cut; `congru eval` and `congru predict` "
                    "take a higher --length",
                    counted(cut, "translation"), cut == 1 ? "was" : "were")};
  }

 private:
  std::unique_ptr<ExampleNetwork> network(ParameterList& list, const Job& job, Sizes sizes) const override {
    return make_network(list, job, sizes);
  }

  // Workers score plain text, so they need to know what the ids stand for.
  static void prepare_bleu(const Job& job, const Lexicon& lexicon, const Path& token_folder,
                           Remarks& remarks) {
    write_atomically(RunFiles(token_folder).vocabulary(), lexicon.to_json());
    remarks.notes.push_back(
        fmt::format("BLEU is as sacreBLEU gives it with tokenize=\"{}\"{} (data.bleu)",
                    kBleuNames.at(static_cast<std::size_t>(bleu_tokenizer(job.data, lexicon.classes()))),
                    job.data.lowercase ? ", in lowercase" : ""));
  }

  void fit(const Job& job, const Corpus& corpus, const RecordSample& sample,
           ModelInfo& model_info) const override {
    ExampleKind::fit(job, corpus, sample, model_info);
    start_output_from_frequencies(model_info, corpus.counts);
  }
};

}  // namespace

std::unique_ptr<Kind> make_kind() { return std::make_unique<TranslatorKind>(); }

}  // namespace congru::translator
