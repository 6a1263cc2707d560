#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "data/batches/array_file.h"
#include "data/remarks.h"
#include "data/text/lexicon.h"
#include "job/slice.h"

namespace congru {

// What one scan of a job's data found. The ids themselves are in the token folder.
struct Corpus {
  struct Part {
    Index size = 0;  // In the corpus's `unit`.
    Index evaluation_slices = 0;
    Index evaluation_tokens = 0;  // The most in one of those, with padding.
    Index longest = 0;            // Of its examples, as a model meets them.
    Index windows = 0;            // The examples that long sessions add in training, beyond one each.
  };

  Lexicon lexicon;
  std::vector<Index> counts;  // Of each class in the training split.
  std::string unit = "token";
  std::array<Part, 3> parts{};
  Index scan_bytes = 0;  // The most memory that the scan took, or more.
  // For each input token, its place among the pretrained vectors of the token folder, or -1. Empty without
  // them.
  std::vector<Index> vector_places;
  std::string fingerprint;  // Of the lexicon and every split's ids.
  Remarks remarks;

  const Part& operator[](Split split) const { return parts.at(static_cast<std::size_t>(split)); }
  Part& operator[](Split split) { return parts.at(static_cast<std::size_t>(split)); }

  // A language model scores well on text that it does not know, since <unk> is easy to predict.
  void check_unknown(const DataSpec& data, Split split, Index unknown, Index tokens);
  // Writes the counts, and takes the fingerprint. `checksums` are those of the other files.
  void seal(const Path& token_folder, const std::array<std::string, 4>& checksums);
};

// Reads the training text, without what is held out, into the two counters, in whole words. The second is for
// the targets of pairs.
using WordCounting = std::function<void(TokenCounter& inputs, TokenCounter& targets)>;
// What a scan adds its tokens to: the lexicon of model.from, the job's subwords, or nothing yet.
Lexicon starting_lexicon(const Job& job, const WordCounting& count_words);
// Adds the training split's tokens, as far as data.min_count and data.max_vocabulary allow. It is a
// UsageError if there are none then.
void add_training_tokens(Vocabulary& vocabulary, const Vocabulary& seen, std::span<const Index> counts,
                         const DataSpec& data);

// The share of unknown tokens from which a person is warned.
constexpr Index kWorryingUnknownPercent = 25;

Path counts_file(const Path& token_folder);

}  // namespace congru
