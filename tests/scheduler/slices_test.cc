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

class TwoWorkers : public testing::Test {
 protected:
  // Worker 0 finishes all its slices after one second. Returns the slices as they were given out.
  auto run_step(Index slices, double seconds_of_worker_1) {
    ++step_;
    for (Index slice = 0; slice < slices; ++slice)
      dispatcher_.add({{Split::kTrain, step_, slice}, 0, {slice, 1}, slices});
    dispatcher_.deal_runs({0, 1});
    dispatcher_.hand_out({0, 1}, true, mail_);
    const double began = now_;
    for (const Index worker : {0, 1}) {
      while (const std::optional<Slice> slice = dispatcher_.slice_of(worker)) {
        dispatcher_.speeds().tick(now_ = began + (worker == 0 ? 1 : seconds_of_worker_1));
        dispatcher_.finish(worker, {*slice});
        dispatcher_.hand_out({0, 1}, true, mail_);
      }
    }
    dispatcher_.speeds().step_ended();
    return mail_.take<Compute>();
  }

  // Of steps with four slices.
  std::vector<Index> run_lengths(const std::vector<double>& seconds_of_worker_1) {
    std::vector<Index> lengths;
    lengths.reserve(seconds_of_worker_1.size());
    for (const double seconds : seconds_of_worker_1)
      lengths.push_back(run_step(4, seconds).at(0).second.run.count);
    return lengths;
  }

  void wait(double seconds) { dispatcher_.speeds().tick(now_ += seconds); }

 private:
  Mailbag mail_;
  Dispatcher dispatcher_;
  Index step_ = 0;
  double now_ = 0;
};

TEST_F(TwoWorkers, GetRunsUntilOneHasHeldUpThreeSteps) {
  EXPECT_EQ(run_lengths({3, 3, 1.2, 3, 3, 3, 1, 1}), (std::vector<Index>{2, 2, 2, 2, 2, 2, 1, 1}));
  wait(100);
  EXPECT_EQ(run_lengths({1}), std::vector<Index>{2});
}

TEST_F(TwoWorkers, GetRunsAgainForAWhileIfThreeStepsWithoutThemAreSlowerStill) {
  EXPECT_EQ(run_lengths({3, 3, 3}), std::vector<Index>(3, 2));
  EXPECT_EQ(run_lengths({4, 4, 30}), std::vector<Index>(3, 1));
  EXPECT_EQ(run_lengths({3, 3, 3, 3}), std::vector<Index>(4, 2));
  wait(100);
  EXPECT_EQ(run_lengths({3, 5, 1, 1}), (std::vector<Index>{2, 1, 1, 1}));
}

TEST_F(TwoWorkers, ExpectTheirSlicesAgainUntilOneHasBeenSlowThreeTimesAndIsLeftOut) {
  using Given = std::vector<std::pair<Index, bool>>;  // To which worker, and whether that should repeat.
  const auto next_step = [&] {
    Given given;
    for (const auto& [to, compute] : run_step(2, 10)) given.emplace_back(to.rank, compute.run_repeats);
    return given;
  };
  for (int step = 0; step < 3; ++step) EXPECT_EQ(next_step(), (Given{{0, true}, {1, true}}));
  EXPECT_EQ(next_step(), (Given{{0, false}, {0, false}}));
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
