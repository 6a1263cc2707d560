#pragma once

#include <functional>

#include "job/slice.h"

namespace congru {

// How good a validation score is. More is better.
using Quality = std::function<double(const Score&)>;

// How the evaluations at the ends of epochs have gone. One in mid-epoch, which only closes a run, is left
// out, so that a run which is then extended chooses as if it had never stopped.
struct BestSoFar {
  Index best_step = 0;  // 0 before the first.
  Score best;
  Index without_gain = 0;  // Evaluations since the best.
  bool kept = false;       // Whether the checkpoint of `best_step` is.

  // A quality can stay at its floor or its ceiling while the model learns, so the loss breaks ties.
  bool beaten_by(const Score& score, const Quality& quality) const {
    return best_step == 0 || quality(score) > quality(best) ||
           (quality(score) == quality(best) && score.mean() < best.mean());
  }
};

}  // namespace congru
