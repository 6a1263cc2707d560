#pragma once

#include <functional>
#include <vector>

#include "data/batches/examples.h"
#include "data/remarks.h"

// Keeps what is scored apart from what is trained on. Things with equal keys are repeats of each other, and
// are held out together or not at all.

namespace congru {

using HoldoutKey = std::uint64_t;
using HoldoutKeys = std::span<const HoldoutKey>;

// Of the thing with that number. Where the job accepts an overlap, nothing is a repeat.
HoldoutKey holdout_key(const DataSpec& data, Index number, std::span<const std::byte> content);
std::vector<HoldoutKey> keys_of_inputs(const DataSpec& data, const Examples& examples);

// How many of `total` lines or examples data.holdout sets aside.
Index held_out(const DataSpec& data, Index total, std::string_view unit);

// These hold out up to `wanted`, by data.holdout_rows. Those that `never` marks stay, with their share of it.
//
// HoldoutRows::kSpread takes them evenly from the whole data, and from each label in proportion. It leaves
// every label and every item at least one example to be learnt from, even if it then takes fewer.
std::vector<bool> choose_held_out(HoldoutKeys keys, Index wanted, HoldoutRows rows);
std::vector<bool> choose_held_out(const DataSpec& data, const Examples& examples, Index wanted,
                                  const std::vector<bool>& never);

// For a split of the user's own making: says how much of it training has too, and doubts it if most is.
void check_overlap(const DataSpec& data, HoldoutKeys train, HoldoutKeys scored, Split split,
                   std::string_view unit, Remarks& remarks);

}  // namespace congru
