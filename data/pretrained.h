#pragma once

#include "data/corpus.h"

namespace congru {

// Reads model.vectors, if there are any. The file's other words join the corpus's input vocabulary, those of
// the training split first, and the vectors of all are written to the token folder. `counts` are those of
// `seen` in training. It returns the vectors' checksum, or an empty text.
std::string add_pretrained_vectors(const Job& job, const Vocabulary& seen, std::span<const Index> counts,
                                   const Path& token_folder, Corpus& corpus);

// An array of floats. See Corpus::vector_places.
Path vectors_file(const Path& token_folder);

}  // namespace congru
