#pragma once

#include "models/init/census.h"
#include "models/init/chooser.h"

// Choices of `congru init` that the kinds with separate examples share. `given` has the user's own.

namespace congru {

// The first look at the data, which may show that its table has no header.
ExampleCensus first_census(const Chooser& choose, Job job);
void choose_min_count(const Chooser& choose, const Job& job, const ExampleCensus& census);
// With a small holdout the scores are too noisy to choose the best epoch by, so they are only shown.
void choose_validation(const Chooser& choose, const Job& given, const ExampleCensus& census, Index most_held);
// Enough for about that many steps.
Index epochs_for(Index steps, Index batch, const ExampleCensus& census, Index fewest, Index most);

}  // namespace congru
