#pragma once

#include <vector>

#include "data/batches/examples.h"

namespace congru {

// Which examples of the training data are set aside for validation: `wanted` of them, by data.holdout_rows.
//
// HoldoutRows::kSpread takes them evenly from the whole data, and from each label in proportion. It leaves
// every label and every item at least one example to be learnt from, even if it then takes fewer.
std::vector<bool> choose_held_out(ExampleForm form, const Examples& examples, Index wanted, HoldoutRows rows);

}  // namespace congru
