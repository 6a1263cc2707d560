#pragma once

#include "models/layers/evaluator.h"

namespace congru::classifier {

// An evaluation's tallies. After the first two, each label has three.
enum Tally : Index { kTexts, kRight, kFirstLabel };

enum LabelTally : Index { kPredicted, kActual, kBoth, kLabelTallies };

Index place_of(Index label, LabelTally tally);

Index labels_in(const Score& score);

// The mean over the model's labels that occur or are predicted.
double macro_f1(const Score& score);

// Adds one text to the score of a model with that many labels.
void tally(const TokenScore& text, TokenId label, Index labels, Score& score);

}  // namespace congru::classifier
