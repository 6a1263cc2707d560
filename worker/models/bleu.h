#pragma once

#include "job/slice.h"
#include "worker/data/examples.h"

namespace congru {

// Adds one sentence to the tallies from which a corpus's BLEU is made. The `blanks` are passed over.
void tally_bleu(Tokens translation, Tokens reference, Tokens blanks, Score& score);

// From 0 to 100, over 1- to 4-grams, with sacreBLEU's smoothing of an order that has no match.
double bleu_of(const Score& score);

}  // namespace congru
