#pragma once

#include "data/batches/examples.h"
#include "data/corpus.h"

namespace congru {

// A job's data as examples. Reading takes time in proportion to the data, but for sorting sessions by time.
Corpus scan_examples(const Job& job, const Path& token_folder);
// Only the test split, under a lexicon that is already fixed.
Corpus encode_examples(const Job& job, const Lexicon& lexicon, const Path& token_folder);

// The sizes of a split whose examples have been written.
Corpus::Part measure_evaluation(ExampleForm form, const Path& stem);

// Whether the run in `folder` still has the examples that data.replay draws on.
bool can_replay(const RunFiles& folder);

}  // namespace congru
