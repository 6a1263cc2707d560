#include <gtest/gtest.h>

#include "scheduler/evaluation.h"
#include "scheduler/training/schedule.h"
#include "tests/support/mailbag.h"

namespace congru::test {
namespace {

TEST(Dispatcher, AFastWorkerStaysWithinAWindowOfASlowOne) {
  Mailbag mail;
  Dispatcher dispatcher;
  for (Index slice = 0; slice < 9; ++slice) dispatcher.add({{Split::kTrain, 1, slice}});
  dispatcher.hand_out({0, 1}, true, mail);
  EXPECT_EQ(mail.take<Compute>().size(), 2);
  for (const Index slice : {1, 2, 3}) {
    EXPECT_TRUE(dispatcher.finish(1, {{Split::kTrain, 1, slice}}));
    dispatcher.hand_out({0, 1}, true, mail);
    EXPECT_EQ(mail.take<Compute>().size(), slice < 3 ? 1 : 0);
  }
  EXPECT_TRUE(dispatcher.finish(0, {{Split::kTrain, 1, 0}}));
  dispatcher.hand_out({0, 1}, true, mail);
  EXPECT_EQ(mail.take<Compute>().size(), 2);
}

TEST(Dispatcher, AWorkerWithACancelledSliceIsBusyUntilItReports) {
  Mailbag mail;
  Dispatcher dispatcher;
  dispatcher.add({{}, 1});
  dispatcher.hand_out({0}, true, mail);
  dispatcher.cancel();
  dispatcher.add({{}, 2});
  dispatcher.hand_out({0}, true, mail);
  EXPECT_EQ(mail.take<Compute>().size(), 1);
  EXPECT_FALSE(dispatcher.finish(0, {.attempt = 1}));
  dispatcher.hand_out({0}, true, mail);
  EXPECT_EQ(mail.take<Compute>().at(0).second.attempt, 2);
}

TEST(Dispatcher, GivesRunsUntilOneWorkerHasHeldUpTwoSteps) {
  Mailbag mail;
  Dispatcher dispatcher;
  double now = 0;
  // Worker 1 takes so many times as long as worker 0.
  const auto run_length_of_step = [&](Index step, double slowness) {
    for (Index slice = 0; slice < 4; ++slice)
      dispatcher.add({{Split::kTrain, step, slice}, 0, {slice, 1}, 4});
    dispatcher.deal_runs({0, 1});
    dispatcher.hand_out({0, 1}, true, mail);
    const Index length = mail.take<Compute>().at(0).second.run.count;
    const double began = now;
    for (const Index worker : {0, 1}) {
      dispatcher.speeds().tick(now = began + (worker == 0 ? 1 : slowness));
      while (const std::optional<Slice> slice = dispatcher.slice_of(worker)) {
        dispatcher.finish(worker, {*slice});
        dispatcher.hand_out({0, 1}, true, mail);
      }
    }
    mail.take<Compute>();
    return length;
  };
  std::vector<Index> lengths;
  for (const double slowness : {1.0, 3.0, 1.2, 3.0, 3.0, 1.0})
    lengths.push_back(run_length_of_step(std::ssize(lengths) + 1, slowness));
  EXPECT_EQ(lengths, (std::vector<Index>{2, 2, 2, 2, 2, 1}));
  dispatcher.speeds().tick(now += 100);
  EXPECT_EQ(run_length_of_step(7, 1), 2);
}

TEST(Dispatcher, OnlyAStepThatAllWorkersShareIsExpectedToRepeatAndAFirstSliceMayBeSlow) {
  Mailbag mail;
  Dispatcher dispatcher;
  double now = 0;
  // Worker 1 takes ten times as long as worker 0. Returns who got each slice, and whether that should repeat.
  using Given = std::vector<std::pair<Index, bool>>;
  const auto run_step = [&](Index step) {
    for (Index slice = 0; slice < 2; ++slice)
      dispatcher.add({{Split::kTrain, step, slice}, 0, {slice, 1}, 2});
    dispatcher.hand_out({0, 1}, true, mail);
    const double began = now;
    for (const Index worker : {0, 1}) {
      while (const std::optional<Slice> slice = dispatcher.slice_of(worker)) {
        dispatcher.speeds().tick(now = worker == 0 ? now + 1 : began + 10);
        dispatcher.finish(worker, {*slice});
        dispatcher.hand_out({0, 1}, true, mail);
      }
    }
    Given given;
    for (const auto& [to, compute] : mail.take<Compute>()) given.emplace_back(to.rank, compute.run_repeats);
    return given;
  };
  EXPECT_EQ(run_step(1), (Given{{0, true}, {1, true}}));
  EXPECT_EQ(run_step(2), (Given{{0, true}, {1, true}}));
  EXPECT_EQ(run_step(3), (Given{{0, false}, {0, false}}));
}

TEST(Schedule, RateWarmsUpAndThenDecaysByEpoch) {
  const Schedule schedule({.epochs = 4, .rate = 8, .decay = 0.5, .decay_after = 2, .warmup = 4},
                          {.steps_per_epoch = 10});
  EXPECT_EQ(schedule.last_step(), 40);
  std::vector<double> rates;
  for (const Index step : {1, 3, 4, 20, 21, 31}) rates.push_back(schedule.rate(step));
  EXPECT_EQ(rates, (std::vector<double>{2, 6, 8, 8, 4, 2}));
}

TEST(Schedule, EvaluatesAfterEachEpochAndAtTheEnd) {
  const ModelInfo model_info{.steps_per_epoch = 10, .valid_slices = 1, .test_slices = 1};
  const std::vector both{Split::kValid, Split::kTest};
  const Schedule schedule({.steps = 15}, model_info);
  EXPECT_TRUE(schedule.evaluations(0).empty());
  EXPECT_EQ(schedule.evaluations(10), std::vector{Split::kValid});
  EXPECT_EQ(schedule.evaluations(15), both);
  EXPECT_EQ(Schedule({.steps = 0}, model_info).evaluations(0), both);
}

TEST(Evaluation, ALostWorkersSliceGoesToTheOthersAndScoresAddUpInSliceOrder) {
  Mailbag mail;
  Dispatcher dispatcher;
  Evaluation evaluation(Split::kValid, 1, 3, dispatcher);
  dispatcher.hand_out({0, 1, 2}, true, mail);
  // In slice order the 1 is lost to rounding. In order of arrival it would survive.
  evaluation.record(0, {{Split::kValid, 1, 0}, {1e17, 1}});
  evaluation.record(2, {{Split::kValid, 1, 2}, {-1e17, 1}});
  evaluation.discard_slices_of(1);
  dispatcher.hand_out({0, 2}, true, mail);
  EXPECT_FALSE(evaluation.complete());
  evaluation.record(0, {mail.take<Compute>().at(3).second.slice, {1, 1}});
  EXPECT_TRUE(evaluation.complete());
  EXPECT_EQ(evaluation.total().loss, 0);
}

}  // namespace
}  // namespace congru::test
