#include "data/batches/windows.h"

#include <algorithm>

namespace congru {
namespace {

constexpr Index kSegmentTokens = 1024;
constexpr Index kWarmUpTokens = 128;
constexpr Index kEvaluationLanes = 12;

// The first segment needs no warming up, and scores those tokens too.
Index segments(Index tokens) {
  return tokens == 0 ? 0 : std::max<Index>(1, divide_up(tokens - kWarmUpTokens, kSegmentTokens));
}

void clear(Window& window) {
  window.inputs.clear();
  window.targets.clear();
  window.scored.clear();
}

}  // namespace

Index steps_per_epoch(Index tokens, const TrainSpec& train) {
  return divide_up(std::max<Index>(0, tokens / train.batch - 1), train.length);
}

void cut_training_window(std::span<const TokenId> stream, const TrainSpec& train, const Slice& slice,
                         Window& window, Portion portion) {
  const Index lane_tokens = std::ssize(stream) / train.batch;
  const Index position = (slice.step - 1) % steps_per_epoch(std::ssize(stream), train) * train.length;
  const Range times = chunk(lane_tokens - 1, position, train.length);
  clear(window);
  window.lanes = portion.of(share(train.batch, train.slices, slice.index));
  window.continues = position > 0;
  for (Index time = times.first; time < times.end(); ++time) {
    for (Index lane = window.lanes.first; lane < window.lanes.end(); ++lane) {
      window.inputs.push_back(stream[lane * lane_tokens + time]);
      window.targets.push_back(stream[lane * lane_tokens + time + 1]);
    }
  }
}

Index evaluation_slices(Index tokens) { return divide_up(segments(tokens), kEvaluationLanes); }

Index largest_evaluation_window(Index tokens) {
  return std::min(segments(tokens), kEvaluationLanes) * (kWarmUpTokens + kSegmentTokens);
}

void cut_evaluation_window(std::span<const TokenId> stream, Index slice, Window& window, Portion portion) {
  const Index tokens = std::ssize(stream);
  clear(window);
  window.lanes = portion.of(chunk(segments(tokens), slice * kEvaluationLanes, kEvaluationLanes));
  window.continues = false;
  const Index steps = std::min(kWarmUpTokens + kSegmentTokens, tokens - window.lanes.first * kSegmentTokens);
  for (Index time = 0; time < steps; ++time) {
    for (Index segment = window.lanes.first; segment < window.lanes.end(); ++segment) {
      const Index position = segment * kSegmentTokens + time;
      if (position < tokens && (segment == 0 || time >= kWarmUpTokens)) {
        window.scored.push_back(std::ssize(window.inputs));
        window.targets.push_back(stream[position]);
      }
      window.inputs.push_back(position == 0 || position >= tokens ? kEndOfLine : stream[position - 1]);
    }
  }
}

}  // namespace congru
