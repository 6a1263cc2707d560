#pragma once

#include "worker/data/corpus.h"
#include "worker/data/examples.h"

namespace congru {

// A job's data as examples. Reading takes time in proportion to the data, but for sorting sessions by time.
Corpus scan_examples(ExampleForm form, const Job& job, const Path& token_folder);
// Only the test split, under a lexicon that is already fixed.
Corpus encode_examples(ExampleForm form, const DataSpec& data, const Lexicon& lexicon,
                       const Path& token_folder);

// The ids of the classes that are white space, which BLEU passes over.
Path blanks_file(const Path& token_folder);

}  // namespace congru
