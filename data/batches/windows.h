#pragma once

#include <span>
#include <vector>

#include "data/batches/portion.h"
#include "data/text/vocabulary.h"
#include "job/job.h"
#include "job/slice.h"

namespace congru {

// A slice of a stream of tokens, time-major: entry = time * lanes.count + lane.
struct Window {
  Range lanes;
  bool continues = false;  // Whether its lanes go on from the step before.
  std::vector<Index> inputs;
  std::vector<Index> targets;  // In training, one for each input.
  std::vector<Index> scored;   // In evaluation, the input that each target follows.
};

// Training cuts the stream into `batch` lanes of equal length, and walks along them `length` tokens a step.
// Zero if the stream is too short.
Index steps_per_epoch(Index tokens, const TrainSpec& train);
void cut_training_window(std::span<const TokenId> stream, const TrainSpec& train, const Slice& slice,
                         Window& window, Portion portion = {});

// Evaluation scores every token once. So that it can run in parallel, a lane scores one segment of the
// stream, after it has read the tokens just before that to warm up its state.
Index evaluation_slices(Index tokens);
void cut_evaluation_window(std::span<const TokenId> stream, Index slice, Window& window,
                           Portion portion = {});
// The most inputs in one of its slices.
Index largest_evaluation_window(Index tokens);

}  // namespace congru
