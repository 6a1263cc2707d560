#pragma once

#include "data/batches/examples.h"

namespace congru {

// For each example, whether the run that model.from names has trained on its input, as far as that run's
// token ids still show. `tokens` are what the examples' ids stand for. It is empty without such a run.
std::vector<bool> trained_on_earlier(const Job& job, const Examples& examples, const Vocabulary& tokens);

}  // namespace congru
