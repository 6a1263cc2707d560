#include "models/classifier/scores.h"

#include <algorithm>

#include "data/batches/examples.h"

namespace congru::classifier {

Index place_of(Index label, LabelTally tally) { return kFirstLabel + label * kLabelTallies + tally; }

Index labels_in(const Score& score) { return (std::ssize(score.tallies) - kFirstLabel) / kLabelTallies; }

double macro_f1(const Score& score) {
  double sum = 0;
  double labels = 0;
  for (Index label = 0; label < labels_in(score); ++label) {
    const double involved = score.tally(place_of(label, kPredicted)) + score.tally(place_of(label, kActual));
    if (involved == 0) continue;
    sum += 2 * score.tally(place_of(label, kBoth)) / involved;
    ++labels;
  }
  return sum / std::max(1.0, labels);
}

void tally(const TokenScore& text, TokenId label, Index labels, Score& score) {
  const Index predicted = text.ranked(0).id;
  ++score.tallies[kTexts];
  ++score.tallies[place_of(predicted, kPredicted)];
  if (label == kUnseen) return;
  score.loss += text.loss();
  ++score.tokens;
  ++score.tallies[place_of(label, kActual)];
  if (predicted != label) return score.mistakes.push_back(label * labels + predicted);
  ++score.tallies[kRight];
  ++score.tallies[place_of(label, kBoth)];
}

}  // namespace congru::classifier
