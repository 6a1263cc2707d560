#include "data/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/tables/table_header.h"

namespace congru {
namespace {

[[noreturn]] void refuse_lack_of_text(const DataSpec& data) {
  throw UsageError("{}: there is no text to train on; check that the right column is read",
                   data.train.front());
}

// Empty but for those.
Lexicon lexicon_of_subwords(const Job& job, const WordCounting& count_words) {
  TokenCounter inputs;
  TokenCounter targets;
  bool counted = false;
  const auto subwords_for = [&](const TokenCounter& words, const Path& saved) {
    if (!job.data.subword_folder.empty() && std::filesystem::exists(saved)) return Subwords::load(saved);
    if (!std::exchange(counted, true)) count_words(inputs, targets);
    if (words.counts.empty()) refuse_lack_of_text(job.data);
    return Subwords::learn(words.seen, words.counts,
                           job.data.max_vocabulary.value_or(Subwords::kUsualPieces));
  };
  const RunFiles folder(job.data.subword_folder);
  Lexicon lexicon = Lexicon::empty(job.data.form);
  if (job.input_is_subwords()) {
    lexicon.input_subwords = subwords_for(inputs, folder.input_subwords());
    lexicon.inputs = lexicon.input_subwords->vocabulary();
  }
  if (job.target_is_subwords()) {
    lexicon.target_subwords = subwords_for(targets, folder.target_subwords());
    lexicon.own_classes = lexicon.target_subwords->vocabulary();
  }
  return lexicon;
}

}  // namespace

void Corpus::check_unknown(Split split, Index unknown, Index tokens) {
  if (const Index percent = 100 * unknown / std::max<Index>(1, tokens); percent >= kWorryingUnknownPercent) {
    remarks.warnings.push_back(fmt::format(
        "{}% of the {} tokens are <unk>, unknown to the model, so the scores are unreliable; if you do not "
        "expect so many new tokens, check data.encoding, data.min_count, data.tokens and data.normalize",
        percent, name_of(split)));
  }
}

void Corpus::seal(const Path& token_folder, const std::array<std::string, 4>& checksums) {
  ArrayWriter<Index> file(counts_file(token_folder));
  for (const Index count : counts) file.push_back(count);
  file.finish();

  Checksum all;
  for (const std::string& checksum : checksums) all.add(checksum);
  const auto add = [&](const Vocabulary& vocabulary) {
    for (Index id = 0; id < vocabulary.size(); ++id) all.add(vocabulary.token(id)).add("\n");
  };
  add(lexicon.inputs);
  if (lexicon.own_classes) add(*lexicon.own_classes);
  if (lexicon.characters) add(*lexicon.characters);
  fingerprint = all.digest();
}

Index held_out(const DataSpec& data, Index total, std::string_view unit) {
  if (!data.valid.empty() || data.holdout == 0) return 0;
  const auto held = static_cast<Index>(static_cast<double>(total) * data.holdout);
  if (held == 0) {
    throw UsageError(
        "{}: data.holdout = {} of {} is less than one {}; raise it, set it to 0, or name a data.valid",
        data.train.front(), data.holdout, counted(total, unit), unit);
  }
  return held;
}

Lexicon starting_lexicon(const Job& job, const WordCounting& count_words) {
  Lexicon lexicon = job.model.from.empty() ? lexicon_of_subwords(job, count_words)
                                           : Lexicon::load(RunFiles(job.model.from), job);
  const bool tables = job.data.train_targets.empty();
  lexicon.column_names =
      tables ? numbers_as_names(job.data.train.front(), job.data, job.data.form.columns) : Columns{};
  return lexicon;
}

void add_training_tokens(Vocabulary& vocabulary, const Vocabulary& seen, std::span<const Index> counts,
                         const DataSpec& data) {
  if (std::ranges::all_of(counts.subspan(kEndOfLine + 1), [](Index count) { return count == 0; }))
    refuse_lack_of_text(data);
  vocabulary.add_by_count(seen, counts, data.min_count, data.max_vocabulary);
  if (vocabulary.size() > kEndOfLine + 1) return;
  throw UsageError("{}: no token occurs {} times, so all would be <unk>; lower data.min_count, or add text",
                   data.train.front(), data.min_count);
}

Path counts_file(const Path& token_folder) { return token_folder / "counts"; }

}  // namespace congru
