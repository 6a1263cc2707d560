#pragma once

#include "models/decoding/bleu.h"

namespace congru::translator {

// An evaluation's tally of the translations that reached their limit.
constexpr Index kCutTally = kBleuTallies;

}  // namespace congru::translator
