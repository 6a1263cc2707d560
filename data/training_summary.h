#pragma once

#include "data/batches/examples.h"
#include "data/corpus.h"

namespace congru {

// Reads the training examples of the token folder once more. It notes in the corpus how long they are, and
// what prediction will need of them: a translation's length, or a recommender's most popular items.
void summarize_training(const Job& job, const Path& token_folder, Corpus& corpus);

}  // namespace congru
