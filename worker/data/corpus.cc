#include "worker/data/corpus.h"

#include "base/error.h"
#include "base/wording.h"

namespace congru {

void Corpus::check_unknown(Split split, Index unknown, Index tokens) {
  constexpr Index kWorryingPercent = 25;
  if (const Index percent = 100 * unknown / std::max<Index>(1, tokens); percent >= kWorryingPercent) {
    remarks.warnings.push_back(
        fmt::format("{}% of the {} tokens are <unk>, so the loss says little; unless so many are new, check "
                    "data.encoding, "
                    "data.min_count and data.tokens",
                    percent, name_of(split)));
  }
}

void Corpus::seal(const Path& token_folder, const std::array<std::string, 3>& checksums) {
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

Vocabulary ranked_or_refused(const Vocabulary& seen, std::span<const Index> counts, const DataSpec& data) {
  Vocabulary vocabulary = Vocabulary::ranked(seen, counts, data);
  if (vocabulary.size() == kEndOfLine + 1) {
    if (data.min_count == 1)
      throw UsageError("{}: there is no text to train on; check that the right column is read",
                       data.train.front());
    throw UsageError("{}: no token occurs {} times, so all would be <unk>; lower data.min_count, or add text",
                     data.train.front(), data.min_count);
  }
  return vocabulary;
}

Path counts_file(const Path& token_folder) { return token_folder / "counts"; }

}  // namespace congru
