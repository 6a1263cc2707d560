#include "data/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/formats.h"

namespace congru {
namespace {

[[noreturn]] void refuse_lack_of_text(const DataSpec& data) {
  throw UsageError("{}: there is no text to train on; check that the right column is read",
                   data.train.front());
}

// See Lexicon::column_names. It is empty if no column goes by number, or the file has no names for them.
Columns numbers_as_names(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  if (!data.header || !any_numbered(data.columns)) return {};
  const std::vector<std::string> names = open_rows(path, data, roles)->header.names;
  Columns named = data.columns;
  for (auto& entry : named) {
    for (Column& column : entry.second) {
      const Index* number = std::get_if<Index>(&column);
      if (number == nullptr) continue;
      const std::string& name = names.at(*number - 1);
      if (name.empty() || std::ranges::count(names, name) > 1) return {};
      column = name;
    }
  }
  return named;
}

// Empty but for those.
Lexicon lexicon_of_subwords(const Job& job, const WordCounting& count_words) {
  TokenCounter inputs;
  TokenCounter targets;
  bool counted = false;
  const auto subwords_for = [&](const TokenCounter& words, const Path& saved) {
    if (!job.data.subword_folder.empty() && std::filesystem::exists(saved)) return Subwords::load(saved);
    if (!std::exchange(counted, true)) count_words(inputs, targets);
    if (std::ranges::all_of(words.counts, [](Index count) { return count == 0; }))
      refuse_lack_of_text(job.data);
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

void Corpus::check_unknown(const DataSpec& data, Split split, Index unknown, Index tokens) {
  constexpr Index kFewestToDoubt = 100;
  const Index percent = 100 * unknown / std::max<Index>(1, tokens);
  if (percent < kWorryingUnknownPercent) return;
  const std::string finding =
      fmt::format("{}% of the {} tokens are <unk>, unknown to the model", percent, name_of(split));
  constexpr const char* kFix = "check data.encoding, data.min_count, data.tokens and data.normalize";
  if (data.form.is(ExampleForm::kRunningText) && split != Split::kTrain && tokens >= kFewestToDoubt)
    data.accepted.raise(Doubt::kUnknown,
                        fmt::format("{}, so the perplexity would be too good; {}", finding, kFix));
  remarks.warnings.push_back(fmt::format("{}; if you do not expect so many, {}", finding, kFix));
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
