#pragma once

#include "models/examples/example_kind.h"

namespace congru::recommender {

// An evaluation has these for each cutoff.
enum Tally : Index { kHits, kReciprocalRanks, kGains, kTallies };

constexpr Index kFirstItem = kEndOfLine + 1;

// 20 comes first, since training goes by it.
std::vector<Index> cutoffs_of(const Job& job);

// Adds the loss and the ranks of a batch's targets. `features` must not be in the evaluator's slot 1.
Stages score_ranks(Evaluator& evaluator, const ClassOutput& output, const std::vector<Index>& cutoffs,
                   const ExampleBatch& batch, ConstMatrix features, const EvalSpec& spec, Score& score);

}  // namespace congru::recommender
