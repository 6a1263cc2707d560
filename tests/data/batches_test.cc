#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "data/batches/negatives.h"
#include "data/batches/prefetcher.h"
#include "data/batches/windows.h"

namespace congru {
namespace {

std::vector<TokenId> counting(Index tokens) {
  std::vector<TokenId> stream(tokens);
  std::iota(stream.begin(), stream.end(), 100);
  return stream;
}

TEST(Windows, TrainingWalksAlongLanesAndStartsAgainEachEpoch) {
  const std::vector<TokenId> stream = counting(20);
  const TrainSpec train{.batch = 3, .length = 3, .slices = 2};
  ASSERT_EQ(steps_per_epoch(20, train), 2);
  Window window;
  cut_training_window(stream, train, {.step = 2, .index = 1}, window);
  EXPECT_EQ(window.lanes, (Range{1, 2}));
  EXPECT_TRUE(window.continues);
  EXPECT_EQ(window.inputs, (std::vector<Index>{109, 115, 110, 116}));
  EXPECT_EQ(window.targets, (std::vector<Index>{110, 116, 111, 117}));

  cut_training_window(stream, train, {.step = 3, .index = 0}, window);
  EXPECT_FALSE(window.continues);
  EXPECT_EQ(window.inputs, (std::vector<Index>{100, 101, 102}));
}

TEST(Windows, EvaluationScoresEveryTokenOnceAfterTheOneBeforeIt) {
  for (const Index tokens : {1, 128, 129, 1152, 1153, 12'416, 12'417, 30'000}) {
    const std::vector<TokenId> stream = counting(tokens);
    std::vector<int> scored(tokens);
    Window window;
    for (Index slice = 0; slice < evaluation_slices(tokens); ++slice) {
      cut_evaluation_window(stream, slice, window);
      for (std::size_t at = 0; at < window.targets.size(); ++at) {
        const Index target = window.targets[at];
        ++scored.at(target - 100);
        ASSERT_EQ(window.inputs.at(window.scored[at]), target == 100 ? kEndOfLine : target - 1);
      }
    }
    EXPECT_EQ(scored, std::vector<int>(tokens, 1)) << tokens;
  }
}

TEST(Negatives, AreDrawnByCountToThePowerOfThreeQuarters) {
  const Negatives negatives(std::vector<Index>{0, 16, 0, 81, 1, 0}, 7);
  const std::vector<double> chances{0, 8 / 36.0, 0, 27 / 36.0, 1 / 36.0, 0};
  constexpr Index kDraws = 50'000;
  std::vector<double> shares(chances.size());
  for (Index draw = 0; draw < kDraws; ++draw)
    shares.at(negatives.draw(draw / 100, draw % 100)) += 1.0 / kDraws;
  for (std::size_t id = 0; id < chances.size(); ++id)
    EXPECT_NEAR(shares[id], chances[id], chances[id] / 10) << id;
  EXPECT_NEAR(negatives.log_chance(3), std::log(0.75), 1e-6);
}

TEST(Prefetcher, PreparesARightGuessOnItsOwnThreadAndRecoversFromAWrongOne) {
  using Made = std::pair<Index, std::thread::id>;
  Prefetcher<Made> prefetcher([](const Slice& slice, Made& made) {
    made = {slice.step, std::this_thread::get_id()};
  });
  prefetcher.take({.step = 1}, {.step = 2});
  const Made guessed = prefetcher.take({.step = 2}, {.step = 3});
  EXPECT_EQ(guessed.first, 2);
  EXPECT_NE(guessed.second, std::this_thread::get_id());
  EXPECT_EQ(prefetcher.take({.step = 9}, {.step = 10}).first, 9);
}

TEST(Prefetcher, AnErrorOnItsThreadReachesTheTaker) {
  Prefetcher<int> prefetcher([](const Slice& slice, int& /*made*/) {
    if (slice.step == 2) throw Error("unreadable");
  });
  prefetcher.take({.step = 1}, {.step = 2});
  EXPECT_THROW(prefetcher.take({.step = 2}, {.step = 3}), Error);
}

}  // namespace
}  // namespace congru
