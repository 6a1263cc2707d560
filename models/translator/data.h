#pragma once

// A translator's keys, columns and scores, and what `congru init` chooses for it.

#include <algorithm>
#include <cmath>

#include "base/wording.h"
#include "job/keys.h"
#include "models/decoding/bleu.h"
#include "models/decoding/bleu_tokens.h"
#include "models/examples/example_kind.h"
#include "models/init/example_choices.h"

namespace congru::translator {

// An evaluation's tally of the translations that reached their limit.
constexpr Index kCutTally = kBleuTallies;

inline KindRules kind_rules() {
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
          .defaults = {"model.bidirectional=true", "train.batch=64", "train.length=100"},
          .output_reads_gru = false,
          .check = check};
}

using Census = ExampleCensus;

// More text supports more subwords. A script such as Chinese needs most of them for its characters.
inline Index subwords_for(const Census::Side& words) {
  const auto by_size = static_cast<Index>(5 * std::sqrt(static_cast<double>(words.bytes)));
  return std::min<Index>(32'000,
                         round_up(std::max(by_size, kFewestSubwords + words.characters * 10 / 9 + 100), 100));
}

inline Census choose_tokens(const Chooser& choose) {
  // NFKC would change what the translator writes, such as Chinese punctuation.
  choose("data.normalize", "nfc");
  const bool has_vectors = !choose.job().model.vectors.empty();
  choose("data.tokens", has_vectors ? R"({ source = "punctuation", target = "subword" })" : "subword",
         "any text goes in, and plain text comes out");
  Job job = choose.job();
  const bool sized = job.input_is_subwords() && job.target_is_subwords() && job.model.from.empty() &&
                     choose.is_open("data.max_vocabulary");
  if (sized) {
    job.data.tokens = TokenKind::kPunctuation;
    const Census words = first_census(choose, job);
    choose("data.max_vocabulary", std::max(subwords_for(words.inputs), subwords_for(words.targets)),
           "subwords for each side");
  }
  Census census = first_census(choose, choose.job());
  choose_min_count(choose, choose.job(), census);
  return census;
}

inline std::string choose_keys(const Chooser& choose) {
  const Census pairs = choose_tokens(choose);
  const Job given = choose.job();
  choose_validation(choose, given, pairs, 1'000);
  const Index width = pairs.targets.tokens < 100'000 ? 128 : pairs.targets.tokens < 5'000'000 ? 256 : 512;
  choose("model.tied", true, "one table for the target's input and output");
  choose("model.embedding", std::min<Index>(width, 256));
  choose("model.hidden", width);
  choose("model.dropout", pairs.targets.distinct < 1'000 || width == 512 ? 0.1 : 0.3,
         "raise it if the valid loss rises");
  const bool sampled = choose.is_open("model.samples")
                           ? pairs.targets.repeated > 30'000 && given.train.smoothing == 0
                           : given.model.samples > 0;
  sampled ? choose("model.samples", 4096, "a sampled softmax, since the vocabulary is large")
          : choose("train.smoothing", 0.1);
  const Index batch = std::clamp<Index>(pairs.examples / 200, 8, 64);
  choose.batch(given, batch);
  choose("train.length", std::clamp<Index>(round_up(pairs.usual_length, 32), 64, 1024));
  choose.schedule(given, epochs_for(3200, batch, pairs, pairs.examples < 200'000 ? 6 : 4, 30),
                  width == 512 ? 0.001 : 0.002);
  choose("train.clip", 1.0);
  return fmt::format("A translator for {}.", counted(pairs.examples, "pair"));
}

class KindWithoutNetwork : public ExampleKind {
 public:
  KindWithoutNetwork() : ExampleKind(kind_rules()) {}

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

}  // namespace congru::translator
