// Each of these tests is the whole life of one rank, and uses only the installed header. store_test.cc runs
// them on three ranks and two servers. Every expected value is worked out by hand.

#include <congru/store.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <fstream>
#include <limits>
#include <numeric>
#include <thread>

#include "tests/store/rank_support.h"

namespace congru::test {
namespace {

TEST(Ranks, StartFromRankZerosValuesOrFromAnInitializer) {
  Store store;
  EXPECT_EQ(store.workers(), 3);
  Floats counting(300'000);
  std::iota(counting.begin(), counting.end(), 0);
  const Floats own = store.rank() == 0 ? counting : Floats{7};
  // In any order.
  if (store.rank() == 1) store.declare_dense("zeros", 2);
  store.declare_dense("dense", 100'000, 3, {.values = own});
  store.declare_table("table", 100'000, 3, {.values = own});
  store.declare_table("uniform", 500, 2, {.bound = 0.5F});
  if (store.rank() != 1) store.declare_dense("zeros", 2);

  EXPECT_TRUE(pulled(store, "dense", 300'000) == counting);
  EXPECT_TRUE(pulled(store, "table", 300'000) == counting);
  for (const char* name : {"dense", "table"}) {
    EXPECT_EQ(pulled(store, name, {99'999, 1, 99'999}, 3),
              (Floats{299'997, 299'998, 299'999, 3, 4, 5, 299'997, 299'998, 299'999}));
    EXPECT_EQ(pulled(store, name, {}, 3), Floats{});
  }
  EXPECT_EQ(pulled(store, "zeros", 2), (Floats{0, 0}));
  const auto [least, most] = std::ranges::minmax(pulled(store, "uniform", 1000));
  EXPECT_NEAR(least, -0.49, 0.01);
  EXPECT_NEAR(most, 0.49, 0.01);
}

TEST(Ranks, SumDenseAndRowSparseGradientsInAnyMix) {
  Store store({.rule = Rule::kAdd});
  store.declare_dense("dense", 3, 2);
  store.declare_table("table", 3, 2);
  const Floats whole(6, 1);
  const Ids rows{2, 0, 2};
  const Floats by_rows{10, 20, 30, 40, 50, 60};
  std::vector<Store::Gradient> several(4);
  several[0] = {by_rows, rows};
  several[1].values = several[3].values = whole;
  several[2].rows.emplace();
  for (const char* name : {"dense", "table"}) {
    if (store.rank() == 0) store.push(name, whole);
    if (store.rank() == 1) store.push(name, rows, by_rows);
    if (store.rank() == 2) store.push_all(name, several);
  }
  EXPECT_EQ(pulled(store, "table", 6), Floats(6, 0));
  store.step();
  // Three wholes, and twice the rows.
  for (const char* name : {"dense", "table"})
    EXPECT_EQ(pulled(store, name, 6), (Floats{63, 83, 3, 3, 123, 163})) << name;
}

TEST(Ranks, AssignWhatIsPushedAndLeaveTheRest) {
  Store store({.rule = Rule::kAssign});
  const Floats start{5, 5};
  for (const char* name : {"first", "last", "middle"}) store.declare_dense(name, 2, 1, {.values = start});
  store.declare_table("table", 2, 1, {.values = start});
  store.push("last", Floats{share_of(store), 1});
  store.push("table", Ids{1}, Floats{share_of(store)});
  store.step();
  expect_refusal<StoreError>([&] { store.push("first", Ids{0}, Floats{1}); }, {"\"first\"", "kAssign"});
  if (store.rank() == 1) store.push("middle", Floats{8, 9});
  store.step();
  EXPECT_EQ(pulled(store, "first", 2), start);
  EXPECT_EQ(pulled(store, "middle", 2), (Floats{8, 9}));
  EXPECT_EQ(pulled(store, "last", 2), (Floats{6, 3}));
  EXPECT_EQ(pulled(store, "table", 2), (Floats{5, 6}));
}

TEST(Ranks, KeepRowsApartThatAFloatCouldNotTellApart) {
  constexpr std::int64_t kHigh = (1 << 25) + 1;
  Store store({.rule = Rule::kAdd});
  store.declare_table("table", kHigh + 3, 1);
  store.push("table", Ids{kHigh + store.rank(), 0, kHigh}, Floats{share_of(store), 1, 100});
  store.step();
  EXPECT_EQ(pulled(store, "table", {kHigh + 2, kHigh - 1, kHigh, kHigh + 1, 0}, 1),
            (Floats{3, 0, 301, 2, 3}));
}

TEST(Ranks, AverageClipAndChangeTheRate) {
  Store store({.rate = 1, .momentum = 0.5, .clip = 10});
  store.declare_dense("dense", 1);
  store.declare_table("table", 4, 1);
  const auto step = [&](float size) {
    store.push("dense", Floats{3 * size * share_of(store)});
    store.push("table", Ids{2}, Floats{4 * size * share_of(store)});
    store.step(2);
  };
  // The sums over 6 examples are 3 and 4, with a norm of 5.
  step(1);
  EXPECT_NEAR(pulled(store, "dense", 1)[0], -3, 1e-5);
  // 30 and 40 are clipped to 6 and 8. With half of the first, the velocities are 7.5 and 10.
  if (store.rank() == 2) store.set_rate(0.1);
  step(10);
  EXPECT_NEAR(pulled(store, "dense", 1)[0], -3.75, 1e-5);
  EXPECT_NEAR(pulled(store, "table", {2}, 1)[0], -5, 1e-5);
}

TEST(Ranks, TakeCallsInOrderFromManyThreadsAndWithoutWaiting) {
  Store store({.rule = Rule::kAdd});
  store.declare_table("table", 4, 1);
  std::vector<std::jthread> threads;
  for (std::int64_t row = 0; row < 4; ++row) {
    threads.emplace_back([&store, row] {
      for (int time = 0; time < 50; ++time) store.push("table", Ids{row}, Floats{static_cast<float>(row)});
    });
  }
  threads.clear();
  const Floats ones(4, 1);
  Floats before(4, -1);
  Floats after(4, -1);
  std::vector<Store::Pending> calls;
  calls.push_back(store.pull_async("table", before));
  calls.push_back(store.step_async());
  calls.push_back(store.push_async("table", ones));
  calls.push_back(store.step_async());
  calls.push_back(store.pull_async("table", after));
  calls.back().wait();
  EXPECT_TRUE(calls.front().ready());
  EXPECT_EQ(before, Floats(4, 0));
  EXPECT_EQ(after, (Floats{3, 153, 303, 453}));
}

void run_out_of_data(int staleness) {
  Store store({.rule = Rule::kAdd, .staleness = staleness});
  store.declare_dense("dense", 1);
  store.declare_table("table", 1, 1);
  const auto steps = [&](int count) {
    for (int step = 0; step < count; ++step) {
      for (const char* name : {"dense", "table"}) store.push(name, Floats{share_of(store)});
      store.step();
    }
  };
  steps(5 * store.rank());
  store.barrier();
  EXPECT_EQ(pulled(store, "dense", 1), Floats{5 * 2 + 10 * 3});
  EXPECT_EQ(store.steps_done(), staleness == 0 ? 10 : 5 * store.rank());
  store.barrier();
  steps(store.rank() == 1 ? 9 : 1);
  if (store.rank() != 1) return;
  store.barrier();
  EXPECT_EQ(pulled(store, "table", 1), Floats{40 + 1 + 9 * 2 + 3});
}

TEST(Ranks, ThatRunOutOfDataHoldNoOtherUp) { run_out_of_data(0); }
TEST(Ranks, ThatRunOutOfDataHoldNoOtherUpWithStaleness) { run_out_of_data(2); }

TEST(Ranks, RunAheadAsFarAsTheStalenessAndNoFurther) {
  Store store({.rule = Rule::kAdd, .staleness = 2});
  store.declare_table("steps", 3, 1);
  store.barrier();
  // Rank 0 begins only when rank 1 is two steps ahead.
  while (store.rank() == 0 && pulled(store, "steps", {1}, 1)[0] < 2) std::this_thread::yield();
  for (int step = 1; step <= 20; ++step) {
    store.push("steps", Ids{store.rank()}, Floats{1});
    store.step();
    const Floats seen = pulled(store, "steps", 3);
    EXPECT_EQ(seen[store.rank()], step);
    EXPECT_GE(std::ranges::min(seen), step - 2);
  }
}

TEST(Ranks, ThatThrowLetNoOtherPassABarrier) {
  try {
    Store store;
    store.barrier();
    if (store.rank() == 1) throw std::runtime_error("bad data");
    expect_refusal<congru::PeerLost>([&] { store.barrier(); }, {"worker/1", "exception"});
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "bad data");
  }
}

TEST(Ranks, MeetAtABarrier) {
  Store store;
  std::this_thread::sleep_for(std::chrono::milliseconds(100) * store.rank());
  std::ofstream(scratch("arrivals"), std::ios::app) << 'x';
  store.barrier();
  EXPECT_EQ(std::filesystem::file_size(scratch("arrivals")), 3);
}

TEST(Ranks, ForgetToStep) { adagrad_store().push("dense", Floats{1}); }

TEST(Ranks, EndOnAGradientThatIsNotFinite) {
  Store store = adagrad_store();
  adagrad_step(store, NAN);
}

TEST(Ranks, AreToldIfTheServersCannotHoldATableAtItsCap) {
  Store store;
  store.declare_any_id_table("seen", 1 << 16, {.max_rows = 1 << 24});
  store.set_rule("seen", {.rule = Rule::kAdam});
  expect_refusal<StoreError>([&] { store.barrier(); }, {"need 12288", "GiB"});
}

TEST(Ranks, KeepTablesForAnyIdUnderRulesOfTheirOwn) {
  Store store({.rule = Rule::kAdd});
  store.declare_dense("sum", 1);
  store.declare_any_id_table("seen", 2, {.min_count = 3});
  store.set_rule("seen", {.rule = Rule::kRowWiseAdagrad, .rate = 0.5});
  const Ids ids{std::numeric_limits<std::int64_t>::min(), -1, std::int64_t{1} << 40};
  const std::filesystem::path folder = scratch("any-id");
  if (std::filesystem::exists(folder)) {
    store.load(folder);
  } else {
    // Three ranks admit the ids in the first step, and train them in the second.
    for (int step = 0; step < 2; ++step) {
      store.push("sum", Floats{1});
      store.push("seen", ids, Floats{1, 1, 2, -2, 0, 3});
      if (store.rank() == 0) store.push("seen", Ids{5}, Floats{1, 1});
      store.step();
    }
    if (store.rank() == 0) store.save(folder);
    store.barrier();
  }
  EXPECT_EQ(store.ids("seen"), ids);
  Floats sum(1);
  Floats rows(6);
  store.pull_all({{"sum", std::nullopt, sum}, {"seen", Ids{-1, 5, -1}, rows}});
  EXPECT_EQ(sum, Floats{6});
  EXPECT_EQ(rows, (Floats{-0.5, 0.5, 0, 0, -0.5, 0.5}));
  store.close();
  expect_refusal<StoreError>([&] { store.barrier(); }, {"closed"});
}

TEST(Ranks, AreToldOfAWrongCallAndGoOn) {
  expect_refusal<StoreError>([] { Store({.rule = Rule::kAdam, .momentum = 0.9}); }, {"momentum"});
  Store store({.rule = Rule::kAdd});
  expect_refusal<StoreError>([] { Store(); }, {"one Store only"});
  store.declare_table("table", 4, 2);
  Floats two(2);
  expect_refusal<StoreError>([&] { store.declare_dense("table", 1); }, {"\"table\"", "twice"});
  if (store.rank() == 0)
    expect_refusal<StoreError>([&] { store.declare_dense("unread", 2, 1, {.values = Floats{}}); },
                               {"0 starting values"});
  expect_refusal<StoreError>([&] { store.declare_dense("flat", 0); }, {"\"flat\"", "0 x 1"});
  expect_refusal<StoreError>([&] { const auto unawaited = store.pull_async("tabel", two); },
                             {"\"tabel\"", "\"table\""});
  expect_refusal<StoreError>([&] { const auto unawaited = store.push_async("table", two); },
                             {"\"table\"", "4 x 2", "2 were given"});
  expect_refusal<StoreError>([&] { store.pull("table", Ids{4}, two); }, {"\"table\"", "no row 4"});
  expect_refusal<StoreError>([&] { store.push("table", Ids{-1}, two); }, {"no row -1"});
  expect_refusal<StoreError>([&] { store.push("table", Ids{0}, {two.data(), 2, 4096}); }, {"cuda:4096"});
  expect_refusal<StoreError>([&] { store.rank() == 0 ? void(store.load("saved")) : store.barrier(); },
                             {"rank 0 called load", "rank 1 called barrier"});
  expect_refusal<StoreError>([&] { store.declare_dense("late", 1); }, {"\"late\"", "before any other call"});
  store.push("table", Ids{3}, Floats{1, 2});
  store.step();
  EXPECT_EQ(pulled(store, "table", {3, 0}, 2), (Floats{3, 6, 0, 0}));
}

TEST(Ranks, MayDeclareMoreAfterACallThatWasRefused) {
  Store store({.rule = Rule::kAssign});
  store.declare_dense("first", 2);
  Floats one(1);
  expect_refusal<StoreError>([&] { store.push("first", one); }, {"1 were given"});
  expect_refusal<StoreError>([&] { store.push("first", Ids{0}, one); }, {"kAssign"});
  expect_refusal<StoreError>([&] { store.push("first", Ids{2}, one); }, {"no row 2"});
  expect_refusal<StoreError>([&] { store.push_all("first", {{Floats(2)}, {one}}); }, {"1 were given"});
  expect_refusal<StoreError>([&] { store.pull("first", one); }, {"1 were given"});
  expect_refusal<StoreError>([&] { store.step(-1); }, {"count"});
  expect_refusal<StoreError>([&] { store.set_rate(-1); }, {"rate"});
  expect_refusal<StoreError>([&] { store.save(""); }, {"empty"});
  store.declare_dense("second", 1);
  EXPECT_EQ(pulled(store, "second", 1), Floats{0});
}

TEST(Ranks, AreAllToldIfOneDeclaresOtherwise) {
  Store store;
  store.declare_table("table", store.rank() == 2 ? 5 : 4, 2);
  expect_refusal<StoreError>([&] { store.barrier(); }, {"\"table\"", "4 x 2 in rank 0", "5 x 2 in rank 2"});
}

TEST(Ranks, AreToldIfTheServersCannotHoldTheParameters) {
  Store store;
  store.declare_table("table", std::int64_t{1} << 32, 256);
  expect_refusal<StoreError>([&] { store.barrier(); }, {"the parameters need", "add servers"});
}

// It steps until something is lost, which rank 1 brings about itself if SIGNAL is set.
TEST(Ranks, Endless) {
  Store store;
  store.declare_dense("dense", 1);
  try {
    for (int step = 1;; ++step) {
      store.step();
      if (step == 3 && store.rank() == 0) std::cout << "under way" << std::endl;
      if (const char* signal = std::getenv("SIGNAL"); step == 3 && store.rank() == 1 && signal != nullptr)
        std::raise(std::atoi(signal));
    }
  } catch (const congru::PeerLost& lost) {
    std::cerr << "PeerLost: " << lost.what() << std::endl;
    EXPECT_THROW(store.barrier(), congru::PeerLost);
    std::_Exit(7);
  }
}

TEST(Ranks, ExitWithTheStoreOpen) {
  Store store;
  store.barrier();
  if (store.rank() == 2) std::_Exit(0);
  EXPECT_THROW(store.barrier(), congru::PeerLost);
}

// It needs some 16 GiB, so no other test runs it: congru run -- congru_ranks --gtest_filter=*Gibibytes
TEST(Ranks, MoveADenseParameterOfTwoAndAHalfGibibytes) {
  constexpr std::int64_t kSize = std::int64_t{5} << 27;
  Store store({.rule = Rule::kAdd});
  store.declare_dense("large", kSize);
  Floats values(kSize);
  for (std::int64_t at = 0; at < kSize; ++at) values[at] = static_cast<float>(at % 1'000'003);
  store.push("large", values);
  store.step();
  std::ranges::fill(values, -1);
  store.pull("large", values);
  std::int64_t wrong = 0;
  for (std::int64_t at = 0; at < kSize; ++at)
    wrong += values[at] == static_cast<float>(at % 1'000'003 * store.workers()) ? 0 : 1;
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace congru::test
