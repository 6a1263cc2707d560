#pragma once

#include <array>
#include <string>
#include <vector>

#include "comm/slice.h"
#include "worker/data/array_file.h"
#include "worker/data/vocabulary.h"

namespace congru {

// What one scan of a job's text found. The ids themselves are in the token folder.
struct Corpus {
  Vocabulary vocabulary;
  std::vector<Index> counts;      // Of each id in the training split.
  std::array<Index, 3> tokens{};  // By split.
  Index scan_bytes = 0;           // The most memory that the scan took, or more.
  std::string fingerprint;        // Of the vocabulary and every split's ids.

  Index tokens_in(Split split) const { return tokens.at(static_cast<std::size_t>(split)); }
};

// Reads each file once, and fills `token_folder`. Only the different tokens are held in memory.
Corpus scan_corpus(const DataSpec& data, const Path& token_folder);

// Writes one split under a vocabulary that is already fixed, and returns its tokens.
Index encode_split(const std::vector<std::string>& files, const DataSpec& data, const Vocabulary& vocabulary,
                   const Path& token_folder, Split split);

// Among a split's first million tokens, which are enough to tell.
Index unknown_percent(const Path& token_folder, Split split);

Path ids_file(const Path& token_folder, Split split);
Path counts_file(const Path& token_folder);

}  // namespace congru
