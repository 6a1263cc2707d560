#pragma once

#include <string_view>

#include "data/text/vocabulary.h"
#include "job/slice.h"

namespace congru {

// How many of an evaluation's tallies are BLEU's. They come first.
constexpr Index kBleuTallies = 9;

// Adds one sentence to the tallies from which a corpus's BLEU is made. Both are plain text.
void tally_bleu(std::string_view translation, std::string_view reference, BleuTokens tokenizer, Score& score);

// From 0 to 100, over 1- to 4-grams, with sacreBLEU's smoothing of an order that has no match.
double bleu_of(const Score& score);

}  // namespace congru
