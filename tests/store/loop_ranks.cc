// Ranks that use Store::steps. loop_test.cc runs them alone, and on three ranks and two servers.

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "tests/store/rank_support.h"

namespace congru::test {
namespace {

// Element [step, slice] of its table counts how often that slice was applied.
Store counting_store(std::int64_t steps, std::int64_t slices, int staleness = 0) {
  Store store({.rule = Rule::kAdd, .staleness = staleness});
  store.declare_table("counts", steps * slices, 1);
  return store;
}

void count(Store& store, Store::Work work, std::int64_t slices) {
  store.push("counts", Ids{work.step * slices + work.slice}, Floats{1});
  store.step();
}

// True the first time in all the run's processes.
bool first_time(const char* name) { return std::filesystem::create_directory(scratch(name)); }

TEST(Ranks, InALoopComputeEachSliceOnceAndSeeTheStepsBefore) {
  Store store = counting_store(6, 5);
  Store::Loop loop = store.steps(6, {.slices = 5});
  EXPECT_EQ(loop.slices(), 5);
  for (const Store::Work work : loop) {
    Floats expected(30, 0);
    std::fill_n(expected.begin(), work.step * 5, 1);
    EXPECT_EQ(pulled(store, "counts", 30), expected);
    EXPECT_EQ(store.steps_done(), work.step);
    count(store, work, 5);
  }
  EXPECT_EQ(store.steps_done(), 6);
  EXPECT_EQ(pulled(store, "counts", 30), Floats(30, 1));
}

TEST(Ranks, InALoopWithStalenessStayWithinIt) {
  Store store = counting_store(12, 4, 2);
  for (const Store::Work work : store.steps(12, {.slices = 4})) {
    const Floats counts = pulled(store, "counts", 48);
    EXPECT_GE(std::ranges::find(counts, 0) - counts.begin(), (work.step - 2) * 4);
    count(store, work, 4);
  }
  EXPECT_EQ(pulled(store, "counts", 48), Floats(48, 1));
}

TEST(Ranks, MixLoopsWithStepsOfTheirOwn) {
  Store store({.rate = 1});
  store.declare_dense("weight", 1);
  const auto descend = [&] {
    store.push("weight", Floats{-1});
    store.step(1);
  };
  descend();
  if (store.rank() == 0) store.set_rate(10);
  Store::Loop loop = store.steps(3);
  EXPECT_EQ(loop.slices(), store.workers());
  while (loop.next()) descend();
  EXPECT_EQ(pulled(store, "weight", 1), Floats{21});
  descend();
  for (const auto [step, slice] : store.steps(6, {.slices = 2})) {
    if (step == 5) store.set_rate(slice == 0 ? 100 : 1000);
    if (step == 4 && slice == 1) continue;
    descend();
  }
  EXPECT_EQ(pulled(store, "weight", 1), Floats{141});
}

TEST(Ranks, MayBreakOutOfALoop) {
  Store store = counting_store(9, 4);
  for (const Store::Work work : store.steps(9, {.slices = 4})) {
    if (work.step == 5 || store.rank() == 1) break;
    count(store, work, 4);
  }
  EXPECT_EQ(store.steps_done(), 5);
  for (const Store::Work work : store.steps(9)) count(store, work, 4);
  EXPECT_EQ(pulled(store, "counts", 36), Floats(36, 1));
}

TEST(Ranks, MayBreakOutAfterSlicesThatTheyHaveNotYetSent) {
  Store store = counting_store(4, 12);
  for (const Store::Work work : store.steps(4, {.slices = 12})) {
    count(store, work, 12);
    if (store.rank() == 1 && work.step >= 1) break;
  }
  EXPECT_EQ(pulled(store, "counts", 48), Floats(48, 1));
}

TEST(Ranks, KeepTheStepThatTheyFinishedBeforeABreak) {
  Store store = counting_store(9, 1);
  for (const Store::Work work : store.steps(9, {.slices = 1})) {
    if (work.step <= 4) count(store, work, 1);
    if (work.step >= 4) break;
  }
  EXPECT_EQ(store.steps_done(), 5);
}

// The first run stops in the second loop.
TEST(Ranks, DoNothingAtThePlacesThatAResumedRunHasPassed) {
  for (const std::int64_t last : {5, 7}) {
    Store store = counting_store(7, 1);
    for (const Store::Work work : store.steps(2, {.folder = scratch("store")})) count(store, work, 1);
    EXPECT_EQ(store.catching_up(), last == 7);
    count(store, {2, 0}, 1);
    store.save(scratch("between"));
    for (const Store::Work work : store.steps(last, {.folder = scratch("store")})) count(store, work, 1);
    EXPECT_FALSE(store.catching_up());
    EXPECT_EQ(pulled(store, "counts", 7), (last == 7 ? Floats(7, 1) : Floats{1, 1, 1, 1, 1, 0, 0}));
    store.load(scratch("between"));
    EXPECT_EQ(store.steps_done(), 3);
  }
}

TEST(Ranks, AreToldOfAWrongCallAboutALoopAndGoOn) {
  Store store = counting_store(2, 3);
  const auto refuses_loop = [&](std::int64_t steps, const LoopOptions& options,
                                const std::vector<std::string>& parts) {
    expect_refusal<StoreError>([&] { const auto unused = store.steps(steps, options); }, parts);
  };
  refuses_loop(-1, {}, {"steps is -1"});
  refuses_loop(2, {.slices = -1}, {"slices is -1"});
  refuses_loop(2, {.checkpoint_steps = 5}, {"no folder"});
  refuses_loop(2, {.folder = "/proc/nowhere"}, {"cannot save to /proc/nowhere"});
  if (store.workers() > 1)
    refuses_loop(2 + store.rank(), {}, {"rank 0 called steps(2", "rank 1 called steps(3"});
  Store::Loop loop = store.steps(2, {.slices = 3, .folder = scratch("store")});
  while (const std::optional<Store::Work> work = loop.next()) {
    expect_refusal<StoreError>([&] { store.barrier(); }, {"not in it"});
    store.push("counts", Ids{work->step * 3 + work->slice}, Floats{1});
    expect_refusal<StoreError>([&] { loop.next(); }, {"call step()"});
    store.step();
    expect_refusal<StoreError>([&] { store.step(); }, {"once for each slice"});
    expect_refusal<StoreError>([&] { store.push("counts", Floats(6)); }, {"no slice"});
    store.save(scratch("other"));
  }
  EXPECT_EQ(pulled(store, "counts", 6), Floats(6, 1));
}

TEST(Ranks, ResumeOnlyWithTheSameSlices) {
  Store store = counting_store(2, 3);
  expect_refusal<StoreError>(
      [&] { const auto unused = store.steps(4, {.slices = 4, .folder = scratch("store")}); },
      {"3 slices each", "this loop has 4"});
  Store::Loop loop = store.steps(2, {.folder = scratch("store")});
  EXPECT_EQ(loop.slices(), 3);
  EXPECT_FALSE(loop.next());
  EXPECT_EQ(pulled(store, "counts", 6), Floats(6, 1));
}

// As an exception that nothing catches would.
TEST(Ranks, AbortIfTheirLoopIsRefused) {
  Store store = counting_store(2, 3);
  try {
    const Store::Loop loop = store.steps(2, {.folder = "/proc/nowhere"});
  } catch (const StoreError&) {
    std::raise(SIGKILL);
  }
}

TEST(Ranks, KeepASecondProgramOutOfTheirFolder) {
  Store first = counting_store(2, 3);
  Store second = counting_store(2, 3);
  const Store::Loop loop = first.steps(2, {.folder = scratch("store")});
  expect_refusal<StoreError>([&] { const auto unused = second.steps(2, {.folder = scratch("store")}); },
                             {"another program"});
}

TEST(Ranks, ResumeWithTheSavedRateUnlessTheProgramsHasChanged) {
  const auto train = [](double rate, std::int64_t steps) {
    Store store({.rate = rate});
    store.declare_dense("weight", 1);
    for (const Store::Work work : store.steps(steps, {.folder = scratch("store")})) {
      if (work.step == 0) store.set_rate(10);
      store.push("weight", Floats{-1});
      store.step();
    }
    return pulled(store, "weight", 1)[0];
  };
  EXPECT_EQ(train(1, 1), 10);
  EXPECT_EQ(train(1, 2), 20);
  EXPECT_EQ(train(2, 3), 22);
}

// FAULT says what happens at one slice, the first time only.
TEST(Ranks, CountThroughAFault) {
  const char* const given = std::getenv("FAULT");
  const std::string fault = given != nullptr ? given : "";
  Store store = counting_store(9, 4);
  // A rank that is started again is refused the first of these too, and makes the last unlike the others.
  EXPECT_THROW(store.load(scratch("nothing")), StoreError);
  store.barrier();
  if (fault != "signal" && std::filesystem::exists(scratch("fault"))) store.load(scratch("store"));
  for (const Store::Work work : store.steps(9, {.slices = 4, .folder = scratch("store")})) {
    if (work.step == 5 && work.slice == 2 && first_time("fault")) {
      if (fault == "throw") throw std::runtime_error("a passing fault");
      if (fault == "exit") std::_Exit(3);
      // Twice, as `timeout` sends it.
      for (int time = 0; fault == "signal" && time < 2; ++time) std::raise(SIGTERM);
      std::this_thread::sleep_for(std::chrono::seconds(100));
    }
    count(store, work, 4);
  }
  EXPECT_EQ(pulled(store, "counts", 36), Floats(36, 1));
}

TEST(Ranks, LoopEndlessly) {
  Store store({.rule = Rule::kAdd});
  store.declare_table("table", 20'000, 1);
  for (const auto [step, slice] : store.steps(1'000'000'000, {.slices = 4, .folder = scratch("store")})) {
    if (step == 3 && slice == 0) std::ofstream(scratch("under way")) << step;
    store.push("table", Ids{0}, Floats{1});
    store.step();
  }
  ADD_FAILURE() << "the loop has ended";
}

TEST(Ranks, FindWholeStepsInTheEndlessLoopsSave) {
  Store store({.rule = Rule::kAdd});
  store.declare_table("table", 20'000, 1);
  store.load(scratch("store"));
  EXPECT_GE(store.steps_done(), 3);
  EXPECT_EQ(pulled(store, "table", {0}, 1)[0], 4 * store.steps_done());
}

}  // namespace
}  // namespace congru::test
