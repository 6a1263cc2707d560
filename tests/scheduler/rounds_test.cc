#include <gtest/gtest.h>

#include "scheduler/round.h"
#include "scheduler/schedule.h"
#include "tests/support/mailbag.h"

namespace congru::test {
namespace {

TEST(Round, AFastWorkerStaysWithinAWindowOfASlowOne) {
  Mailbag mail;
  WorkerSpeeds speeds;
  Round round(Split::kTrain, 1, 9, speeds);
  round.hand_out({0, 1}, mail);
  EXPECT_EQ(mail.take<Compute>().size(), 2);
  for (const Index slice : {1, 2, 3}) {
    round.record(1, {{Split::kTrain, 1, slice}, {1, 1}});
    round.hand_out({0, 1}, mail);
    EXPECT_EQ(mail.take<Compute>().size(), slice < 3 ? 1 : 0);
  }
  round.record(0, {{Split::kTrain, 1, 0}, {1, 1}});
  round.hand_out({0, 1}, mail);
  EXPECT_EQ(mail.take<Compute>().size(), 2);
  EXPECT_EQ(round.slices_done(), 4);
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

TEST(Round, ALostWorkersSlicesGoToTheOthersWhetherReportedOrNot) {
  Mailbag mail;
  WorkerSpeeds speeds;
  Round round(Split::kTrain, 1, 3, speeds);
  round.hand_out({0, 1}, mail);
  round.record(0, {{Split::kTrain, 1, 0}, {1, 1}});
  round.hand_out({0, 1}, mail);
  round.take_back(0);
  mail.take<Compute>();
  std::vector<Index> redone;
  for (Index slice = 1; round.record(1, {{Split::kTrain, 1, slice}, {1, 1}}), !round.complete();) {
    round.hand_out({1}, mail);
    redone.push_back(slice = mail.take<Compute>().at(0).second.slice.index);
  }
  EXPECT_EQ(redone, (std::vector<Index>{0, 2}));
}

}  // namespace
}  // namespace congru::test
