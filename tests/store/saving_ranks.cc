// Like ranks.cc, for ranks that save and load their store.

#include <congru/store.h>
#include <gtest/gtest.h>

#include <cmath>
#include <csignal>

#include "tests/store/rank_support.h"

namespace congru::test {
namespace {

TEST(Ranks, SaveInfiniteSumsAndTheForemostStepWithStaleness) {
  Store store({.rule = Rule::kAdd, .staleness = 1});
  store.declare_dense("dense", 1);
  for (int step = 0; step < 2 * store.rank(); ++step) {
    store.push("dense", Floats{3e38F});
    store.step();
  }
  store.barrier();
  store.save(scratch("store"));
  store.load(scratch("store"));
  EXPECT_EQ(store.steps_done(), 4);
  EXPECT_EQ(pulled(store, "dense", 1), Floats{INFINITY});
}

// The other ranks die of the signal.
TEST(Ranks, SaveOnASignal) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  if (const char* rank = std::getenv("CONGRU_RANK"); rank != nullptr && *rank == '0')
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Store store;
  store.declare_dense("dense", 1);
  for (const timespec at_once{}; store.rank() != 0 || sigtimedwait(&signals, nullptr, &at_once) != SIGTERM;) {
    store.step();
    if (store.steps_done() == 3) std::cout << "under way\n";
  }
  store.barrier();
  store.save(scratch("store"));
}

TEST(Ranks, Save) {
  Store store = adagrad_store();
  store.set_rate(10);
  store.save(scratch("store"));
  adagrad_step(store, 3);
  if (store.rank() == 1) store.save(scratch("store"));
  adagrad_step(store, 100);
  expect_refusal<StoreError>([&] { store.save("/proc/nowhere"); }, {"cannot save to /proc/nowhere"});
}

TEST(Ranks, Load) {
  Store store = adagrad_store();
  adagrad_step(store, 50);
  adagrad_step(store, 50);
  expect_refusal<StoreError>([&] { store.load(scratch("nothing")); }, {"nothing holds no saved store"});
  store.push("dense", Floats{1000});
  store.set_rate(1000);
  store.load(scratch("store"));
  EXPECT_EQ(store.steps_done(), 1);
  EXPECT_EQ(pulled(store, "dense", 1), Floats{-10});
  adagrad_step(store, 4);
  EXPECT_EQ(pulled(store, "dense", 1), Floats{-18});
  EXPECT_EQ(pulled(store, "table", {32, 8, 7}, 1), (Floats{18, 0, -18}));
}

TEST(Ranks, LoadNothingUnlessAllDo) {
  Store store = adagrad_store();
  if (store.rank() == 0)
    expect_refusal<StoreError>([&] { store.load(scratch("store")); }, {"without calling load"});
}

TEST(Ranks, LoadNothingThatWasDeclaredOtherwise) {
  Store store({.rule = Rule::kAdagrad});
  store.declare_dense("dense", 1);
  store.declare_table("table", 39, 1);
  expect_refusal<StoreError>([&] { store.load(scratch("store")); }, {"\"table\"", "40 x 1", "39 x 1"});
}

// 13 Mi values are cut into more pieces than the saved table was.
TEST(Ranks, LoadIntoAStoreThatHasGrown) {
  constexpr std::int64_t kRows = 13 << 20;
  const auto adagrad_table = [](Store& store, std::int64_t rows) {
    Floats values(rows, 7);
    store.declare_table("table", rows, 1, {.values = values});
  };
  const auto push_ones = [](Store& store, const Ids& rows) {
    if (store.rank() == 0) store.push("table", rows, Floats(rows.size(), 1));
    store.step();
  };
  const std::filesystem::path folder = scratch("grown");
  Store store({.rule = Rule::kAdagrad, .rate = 1});
  const bool grown = std::filesystem::exists(folder);
  adagrad_table(store, grown ? kRows : 40);
  if (!grown) {
    for (const Ids& rows : {Ids{13, 39}, Ids{13}, Ids{13}}) push_ones(store, rows);
    return store.rank() == 0 ? store.save(folder) : void();
  }
  store.declare_dense("gained", 2, 1, {.values = Floats{1, 2}});
  expect_refusal<StoreError>([&] { std::ignore = store.steps(9, {.folder = folder}); }, {"gained", "`load`"});
  store.load(folder);
  EXPECT_EQ(store.steps_done(), 3);
  EXPECT_EQ(pulled(store, "gained", 2), (Floats{1, 2}));
  push_ones(store, {13, 40});
  const Floats rows = pulled(store, "table", {13, 12, 39, 40, kRows - 1}, 1);
  EXPECT_NEAR(rows[0], 7 - 1 - 1 / std::sqrt(2) - 1 / std::sqrt(3) - 0.5, 1e-5);
  EXPECT_EQ(Floats(rows.begin() + 1, rows.end()), (Floats{7, 6, 6, 7}));
}

}  // namespace
}  // namespace congru::test
