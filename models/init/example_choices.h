#pragma once

#include "models/init/census.h"
#include "models/init/chooser.h"

// Choices that the kinds with separate examples share. `given` has the user's own.

namespace congru {

void choose_min_count(const Chooser& choose, const Job& job, const ExampleCensus& census);
// With a small holdout the scores are too noisy to choose the best epoch by, so they are only shown, and only
// if no test data will show them.
void choose_validation(const Chooser& choose, const Job& given, const ExampleCensus& census, Index most_held,
                       Index fewest_to_choose_by = 500);
// Enough for about that many steps.
Index epochs_for(Index steps, Index batch, const ExampleCensus& census, Index fewest, Index most);

}  // namespace congru
