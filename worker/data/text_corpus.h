#pragma once

#include "worker/data/corpus.h"

namespace congru {

// A job's text as one stream of ids a split. It reads each file once, and holds only the different tokens.
Corpus scan_text(const DataSpec& data, const Path& token_folder);
// Only the test split, under a vocabulary that is already fixed.
Corpus encode_text(const DataSpec& data, const Vocabulary& vocabulary, const Path& token_folder);

Path ids_file(const Path& token_folder, Split split);

}  // namespace congru
