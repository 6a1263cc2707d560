#pragma once

#include "data/corpus.h"

namespace congru {

// Refuses a classifier with one label. It warns of two that may be spellings of one, and of labels from
// model.from that training has no text for.
void check_labels(const Job& job, Corpus& corpus);

}  // namespace congru
