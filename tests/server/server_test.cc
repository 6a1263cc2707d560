#include "server/server.h"

#include <limits>

#include "base/error.h"
#include "ops/devices.h"
#include "tests/support/mailbag.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

constexpr TaskId kFirstWorker = worker_id(0);

// One dense weight and a table of two rows, all starting at 1, under plain SGD with three slices.
class OneServer : public testing::Test {
 protected:
  static Start start() {
    return {
        .job = {.train = {.optimizer = {OptimizerKind::kSgd}, .slices = 3}},
        .model_info = {{{"dense", {1}, Storage::kDense, 0, {1}}, {"table", {2}, Storage::kRows, 0, {1, 1}}}}};
  }

  void push(Index step, Index slice, float dense, std::vector<Index> ids = {}, std::vector<float> rows = {}) {
    server.receive(kFirstWorker, Push{step, slice, {PieceValues{0, payload_of({dense})}}});
    server.receive(kFirstWorker,
                   Push{step, slice, {RowValues{{1, std::move(ids)}, payload_of(std::move(rows))}}});
  }
  void pull(Index step) { server.receive(kFirstWorker, Pull{step, 42, true, {{1, {1, 0}}}}); }

  Start given = start();
  Layout layout{given.model_info};
  std::unique_ptr<Device> cpu = open_cpu(1);
  Mailbag mail;
  Server server{*cpu, layout, given, 0, mail};
};

TEST_F(OneServer, AddsSlicesInTheTreesOrderAndEachOnce) {
  // In slice order the 1 is lost to rounding. In order of arrival it would survive.
  push(1, 2, -1e8F, {1}, {-1e8F});
  push(1, 2, -1e8F, {1}, {-1e8F});
  push(1, 0, 1e8F, {0, 1}, {3, 1e8F});
  push(1, 0, 1e8F, {0, 1}, {3, 1e8F});
  EXPECT_TRUE(mail.take<Summed>().empty());
  push(1, 1, 1, {1}, {1});
  push(1, 1, 1, {1}, {1});
  const auto reports = mail.take<Summed>();
  ASSERT_EQ(reports.size(), 1);
  EXPECT_EQ(reports[0].second.squares.value(), 9);
}

TEST_F(OneServer, TakesTheRestOfATableFromWhoeverDoesItsSliceAgain) {
  const auto part = [&](Index number, float value) {
    server.receive(kFirstWorker,
                   Push{1, 0, {RowValues{{1, {number}}, payload_of({value}), number, number == 1}}});
  };
  server.receive(kFirstWorker, Push{1, 0, {PieceValues{0, payload_of({0})}}});
  for (const Index slice : {1, 2}) push(1, slice, 0, {0}, {1});
  part(0, 3);
  part(0, 3);
  EXPECT_TRUE(mail.take<Summed>().empty());
  part(1, 4);
  EXPECT_EQ(mail.take<Summed>().at(0).second.squares.value(), 25 + 16);
}

TEST_F(OneServer, AWorkersSumOfSlicesReplacesOrRepeatsThoseThatALostWorkerHasPushed) {
  const Push pair{1, 0, {PieceValues{0, payload_of({3})}, RowValues{{1, {0, 1}}, payload_of({4, 5})}}, 0, 2};
  push(1, 0, 1, {0}, {4});
  server.receive(kFirstWorker, pair);
  push(1, 1, 2, {1}, {5});
  server.receive(kFirstWorker, pair);
  push(1, 2, 10, {1}, {1});
  EXPECT_EQ(mail.take<Summed>().at(0).second.squares.value(), 13 * 13 + 4 * 4 + 6 * 6);
  EXPECT_THROW(server.receive(kFirstWorker, Push{1, 1, pair.parts, 0, 2}), Error);
}

TEST_F(OneServer, ALaterAttemptBeginsTheSumAnew) {
  for (const Index slice : {0, 1, 2}) push(1, slice, 100, {0}, {100});
  EXPECT_EQ(mail.take<Summed>().at(0).second.attempts, 0);
  for (const Index slice : {0, 1, 2}) {
    server.receive(kFirstWorker, Push{1, slice, {PieceValues{0, payload_of({1})}}, 4});
    push(1, slice, 100, {0}, {100});
    server.receive(kFirstWorker, EndSlice{1, slice, 4});
  }
  const Summed summed = mail.take<Summed>().at(0).second;
  EXPECT_EQ(summed.squares.value(), 9);
  EXPECT_EQ(summed.attempts, 3 * 4);
}

TEST_F(OneServer, ALostRanksPartsLeaveTheSumAndTheOtherRanksStay) {
  server.receive(kScheduler, Flush{Slicing{0, 3, true}});
  push(1, 0, 1, {0}, {2});
  server.receive(
      kFirstWorker,
      Push{1, 1, {PieceValues{0, payload_of({100})}, RowValues{{1, {0}}, payload_of({100}), 0, false}}});
  push(1, 2, 2, {1}, {4});
  server.receive(kScheduler, EndSlice{1, 1, 1});
  EXPECT_EQ(mail.take<Summed>().at(0).second.squares.value(), 9 + 4 + 16);
}

TEST_F(OneServer, CountsWhatWasSentAheadOnlyIfAPushRefersToIt) {
  server.receive(kFirstWorker, Push{9, 9, {PieceValues{0, payload_of({100}), PieceValues::kAhead}}});
  push(1, 0, 1);
  server.receive(kFirstWorker, Push{9, 9, {PieceValues{0, payload_of({2}), PieceValues::kAhead}}});
  const PieceValues reference{0, {}, PieceValues::kAsSentAhead};
  EXPECT_THROW(server.receive(worker_id(1), Push{1, 1, {reference}}), Error);
  server.receive(kFirstWorker, Push{1, 1, {reference, RowValues{{1}}}});
  push(1, 2, 0);
  EXPECT_EQ(mail.take<Summed>().at(0).second.squares.value(), 9);
}

TEST_F(OneServer, APullWaitsForTheStepBeforeAndIsPassedAfterItsOwn) {
  for (const Index slice : {0, 1, 2}) push(1, slice, 2, {1}, {4});
  pull(2);
  EXPECT_TRUE(mail.take<Weights>().empty());

  server.receive(kScheduler, Apply{.step = 1, .rate = 0.5, .scale = 0.25});
  server.receive(kScheduler, Apply{.step = 1, .rate = 0.5, .scale = 0.25});
  const auto answers = mail.take<Weights>();
  ASSERT_EQ(answers.size(), 1);
  EXPECT_EQ(floats_in(answers[0].second.pieces.at(0).values), std::vector<float>{0.25F});
  EXPECT_EQ(floats_in(answers[0].second.tables.at(0)), (std::vector<float>{-0.5F, 1}));

  pull(1);
  EXPECT_EQ(mail.take<Passed>().at(0).second.ticket, 42);
}

TEST_F(OneServer, SendsItsWeightsWithoutACopyAndLeavesAnUnsentAnswerAsItWas) {
  pull(1);
  const Weights unsent = mail.take<Weights>().at(0).second;
  EXPECT_EQ(static_cast<const void*>(unsent.pieces.at(0).values.bytes.data()),
            server.shard().dense().values(0, kWeightSlot).data);
  for (const Index slice : {0, 1, 2}) push(1, slice, 2, {1}, {4});
  server.receive(kScheduler, Apply{.step = 1, .rate = 0.5, .scale = 0.25});
  pull(2);
  EXPECT_EQ(floats_in(mail.take<Weights>().at(0).second.pieces.at(0).values), std::vector<float>{0.25F});
  EXPECT_EQ(floats_in(unsent.pieces.at(0).values), std::vector<float>{1});
  EXPECT_EQ(floats_in(unsent.tables.at(0)), (std::vector<float>{1, 1}));
}

TEST_F(OneServer, NoAnswerOrSaveSeesALargeUpdateHalfDone) {
  constexpr Index kPieces = 7;
  const Start large{.job = {.train = {.optimizer = {OptimizerKind::kSgd}}, .cluster = {.servers = 1}},
                    .model_info = {{{"dense", {kPieces * Layout::kDensePieceFloats}}}}};
  const Layout pieces(large.model_info);
  Server own(*cpu, pieces, large, 0, mail);
  const auto step = [&](Index number) {
    for (PieceId piece = kPieces - 1; piece >= 0; --piece)
      own.receive(kFirstWorker,
                  Push{number,
                       0,
                       {PieceValues{piece, payload_of(std::vector(Layout::kDensePieceFloats,
                                                                  static_cast<float>(number)))}}});
    own.receive(kScheduler, Apply{.step = number, .rate = 1, .scale = 1});
    EXPECT_GT(own.shard().dense().update_left(), 0);
  };
  step(1);
  step(2);
  own.receive(kFirstWorker, Pull{3, 1, true});
  const auto parts = mail.take<Weights>();
  EXPECT_EQ(parts.size(), kPieces);
  for (const auto& part : parts)
    EXPECT_EQ(floats_in(part.second.pieces.at(0).values), std::vector<float>(Layout::kDensePieceFloats, -3));

  step(3);
  const Sandbox sandbox;
  own.receive(kScheduler, Save{3, sandbox / "shard"});
  EXPECT_EQ(own.shard().dense().values(kPieces - 1, kWeightSlot).data[0], -6);
}

TEST_F(OneServer, DoesNotAnswerALostWorkersPullToItsSuccessor) {
  for (const Index slice : {0, 1, 2}) push(1, slice, 2);
  pull(2);
  server.receive(kFirstWorker, Lost{});
  server.receive(kScheduler, Apply{.step = 1});
  EXPECT_TRUE(mail.take<Weights>().empty());
}

TEST_F(OneServer, AppliesStaleSlicesEachOnItsOwnInTheOrderDecided) {
  given.job.train.staleness = 1;
  Server stale(*cpu, layout, given, 0, mail);
  for (const Index slice : {2, 0, 2}) {
    const auto gradient = static_cast<float>(slice + 1);
    stale.receive(kFirstWorker, Push{1, slice, {PieceValues{0, payload_of({gradient})}}});
    stale.receive(kFirstWorker, Push{1, slice, {RowValues{{1, {1}}, payload_of({2 * gradient})}}});
  }
  const auto reports = mail.take<Summed>();
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(reports[0].second.squares.value(), 9 + 36);
  EXPECT_EQ(reports[1].second.squares.value(), 1 + 4);

  stale.receive(kFirstWorker, Pull{2, 42, true, {{1, {1}}}, 2});
  stale.receive(kScheduler, Apply{.step = 1, .rate = 1, .scale = 0.5, .slice = 2});
  const Weights answer = mail.take<Weights>().at(0).second;
  EXPECT_EQ(floats_in(answer.pieces.at(0).values), std::vector<float>{-0.5F});
  EXPECT_EQ(floats_in(answer.tables.at(0)), std::vector<float>{-2});
}

TEST_F(OneServer, RefusesWhatDoesNotFitItsShard) {
  EXPECT_THROW(push(1, 3, 0), Error);
  EXPECT_THROW(push(1, 0, 0, {2}, {1}), Error);
  EXPECT_THROW(push(1, 0, 0, {0}, {1, 2}), Error);
  EXPECT_THROW(server.receive(kFirstWorker, Push{1, 0, {PieceValues{1, payload_of({1})}}}), Error);
  EXPECT_THROW(server.receive(kFirstWorker, Pull{1, 1, false, {{1, {-1}}}}), Error);
}

TEST_F(OneServer, NeverSavesWeightsThatAreNotFinite) {
  for (const Index slice : {0, 1, 2}) push(1, slice, std::numeric_limits<float>::max());
  server.receive(kScheduler, Apply{.step = 1, .rate = 1, .scale = 1});
  const Sandbox sandbox;
  server.receive(kScheduler, Save{1, sandbox / "shard"});
  while (server.has_background_work()) server.work();
  EXPECT_TRUE(mentions(mail.take<Saved>().at(0).second.error, {"dense is no longer finite"}));
  EXPECT_TRUE(std::filesystem::is_empty(sandbox.path()));
}

}  // namespace
}  // namespace congru::test
