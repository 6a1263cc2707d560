#include <csignal>
#include <cstdlib>

#include "congru/saved_model.h"
#include "congru/store.h"
#include "tests/store/users_program.h"

namespace congru::test {
namespace {

class OnThreeRanks : public UsersProgram, public testing::WithParamInterface<const char*> {};

TEST_P(OnThreeRanks, Passes) { expect_pass(GetParam()); }

INSTANTIATE_TEST_SUITE_P(
    Ranks, OnThreeRanks,
    testing::Values("StartFromRankZerosValuesOrFromAnInitializer", "SumDenseAndRowSparseGradientsInAnyMix",
                    "AssignWhatIsPushedAndLeaveTheRest", "KeepRowsApartThatAFloatCouldNotTellApart",
                    "AverageClipAndChangeTheRate", "TakeCallsInOrderFromManyThreadsAndWithoutWaiting",
                    "ThatRunOutOfDataHoldNoOtherUp", "ThatRunOutOfDataHoldNoOtherUpWithStaleness",
                    "RunAheadAsFarAsTheStalenessAndNoFurther",
                    "SaveInfiniteSumsAndTheForemostStepWithStaleness", "MeetAtABarrier",
                    "AreToldOfAWrongCallAndGoOn", "MayDeclareMoreAfterACallThatWasRefused",
                    "AreAllToldIfOneDeclaresOtherwise", "AreToldIfTheServersCannotHoldTheParameters",
                    "AreToldIfTheServersCannotHoldATableAtItsCap"),
    [](const auto& tested) { return tested.param; });

TEST(SavedModel, ReadsWhatAStoreHasSavedAndFollowsIt) {
  using Floats = std::vector<float>;
  const Sandbox sandbox;
  Store store({.rule = StoreOptions::Rule::kAdd});
  store.declare_any_id_table("rows", 2);
  store.set_storage("rows", RowStorage::kBf16);
  const auto add = [&](const std::vector<std::int64_t>& ids, const Floats& values) {
    store.push("rows", ids, values);
    store.step();
    store.save(sandbox.path());
  };
  add({-5, 9}, {1, 2, 3, 0});
  SavedModel saved(sandbox.path());
  const SavedModel first = saved.snapshot();
  EXPECT_FALSE(saved.refresh());
  add({7, 9}, {0, 8, 1, 1});
  EXPECT_TRUE(saved.refresh());
  const std::vector<std::int64_t> ids{9, 7};
  EXPECT_EQ(std::pair(saved.step(), saved.pull("rows", ids)), std::pair(std::int64_t{2}, Floats{4, 1, 0, 8}));
  EXPECT_EQ(first.pull("rows", ids), (Floats{3, 0, 0, 0}));
  EXPECT_NE(first.digest(), saved.digest());
  EXPECT_EQ(saved.top("rows", Floats{1, 0}, 2).ids, (std::vector<std::int64_t>{9, -5}));
  EXPECT_THROW(saved.pull("other"), std::runtime_error);
}

TEST_F(UsersProgram, LoadsASaveWithItsOptimizerStateOnAnyNumberOfServers) {
  expect_pass("Save");
  for (const char* servers : {"1", "2", "5"}) expect_pass("Load", {"--servers", servers});
  expect_pass("LoadNothingThatWasDeclaredOtherwise");
  expect_pass("LoadNothingUnlessAllDo");
}

TEST_F(UsersProgram, LoadsASaveIntoAStoreThatHasGrown) {
  for (const char* servers : {"2", "3"}) expect_pass("LoadIntoAStoreThatHasGrown", {"--servers", servers});
}

TEST_F(UsersProgram, LoadsTablesForAnyIdOnAnyNumberOfServers) {
  for (const char* servers : {"2", "1", "5"})
    expect_pass("KeepTablesForAnyIdUnderRulesOfTheirOwn", {"--servers", servers});
}

TEST_F(UsersProgram, LoadsASaveOfTheSecondFormat) {
  std::filesystem::copy(beside_tests("test-data/formats/2/store"), sandbox / "any-id",
                        std::filesystem::copy_options::recursive);
  expect_pass("KeepTablesForAnyIdUnderRulesOfTheirOwn");
}

TEST_F(UsersProgram, IsToldWhatNoExceptionCanTellIt) {
  for (const auto& [test, words] : {std::pair{"ForgetToStep", "after the last step() are dropped"},
                                    {"EndOnAGradientThatIsNotFinite", "not finite"}}) {
    Process({{beside_tests("congru_ranks"), std::string("--gtest_filter=Ranks.") + test}, sandbox / test})
        .wait(60);
    EXPECT_TRUE(mentions(read_file(sandbox / test), {words, "PASSED"}));
  }
}

TEST_F(UsersProgram, LoadsASaveOfTheFirstFormat) {
  std::filesystem::copy(beside_tests("test-data/formats/1/store"), sandbox / "store",
                        std::filesystem::copy_options::recursive);
  expect_pass("Load", {"--workers", "1", "--servers", "3"});
}

TEST_F(UsersProgram, TheRankThatFailsFirstEndsTheRestAndIsTheOneReported) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Ended ended =
        congru(command("Endless", set({"cluster.timeout_seconds=3"}), {"SIGNAL=" + std::to_string(signal)}));
    EXPECT_EQ(ended.status, 1);
    EXPECT_TRUE(mentions(ended.err, {"[worker/0] PeerLost: worker/1", "[worker/2] PeerLost: worker/1",
                                     "\nerror: worker/1", signal == SIGKILL ? "signal 9" : "silent"}));
    for (const auto& task : task_pids(sandbox / "out")) EXPECT_FALSE(is_running(task.second)) << task.first;
  }
}

TEST_F(UsersProgram, ALostServerIsAnExceptionInEveryRank) {
  Program run(command("Endless"));
  ::kill(await_task("server/1"), SIGKILL);
  const Ended ended = run.wait();
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(
      ended.err, {"[worker/0] PeerLost: server/1", "[worker/2] PeerLost: server/1", "\nerror: server/1"}));
}

TEST_F(UsersProgram, NoRankOutlivesASignalOrTheScheduler) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    std::filesystem::remove_all(sandbox / "out");
    Program run(command("Endless"));
    const pid_t rank = await_task("worker/2");
    ::kill(run.pid(), signal);
    EXPECT_EQ(run.wait().status, signal == SIGKILL ? -signal : 128 + signal);
    EXPECT_TRUE(eventually([&] { return !is_running(rank); }));
  }
}

TEST_F(UsersProgram, ARankMaySaveAfterASignalThatEndsTheOthers) {
  Program run(command("SaveOnASignal"));
  await_task("worker/0");
  ::kill(run.pid(), SIGTERM);
  const Ended ended = run.wait();
  EXPECT_EQ(ended.status, 128 + SIGTERM);
  EXPECT_TRUE(std::filesystem::exists(sandbox / "store/saves/step-00000001/manifest.json"))
      << ended.out << ended.err;
}

TEST_F(UsersProgram, AnExceptionThatDestroysAStoreIsAFailure) {
  const Ended ended = congru(command("ThatThrowLetNoOtherPassABarrier"));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.err, {"error: worker/1: its program threw an exception"}));
  EXPECT_TRUE(mentions(ended.out, {"[worker/0] [  PASSED  ]", "[worker/1] [  PASSED  ]"}));
}

TEST_F(UsersProgram, ExitingWithAnOpenStoreIsAFailure) {
  const Ended ended = congru(command("ExitWithTheStoreOpen"));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.err, {"worker/2 exited while its Store was open"}));
}

TEST_F(UsersProgram, GetsItsWordsAsTheyAreAndItsLinesLabelled) {
  const Ended ended = congru({"run", "--workers", "2", "--", "sh", "-c",
                              R"(echo "$CONGRU_RANK of $CONGRU_WORKERS" >&2; printf '<%s>' "$@")", "sh",
                              "--workers", "", "[a,b]", "$HOME", "--"});
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"[worker/0] 0 of 2\n", "[worker/1] 1 of 2\n"}));
  EXPECT_TRUE(mentions(ended.out, {"[worker/1] <--workers><><[a,b]><$HOME><-->\n"}));
}

TEST_F(UsersProgram, IsRefusedBeforeItStartsIfItCannotRun) {
  const std::string rules = sandbox.write("rules.toml", "[[rules]]\ntasks = ['worker/*']\nplace = 'apart'\n");
  EXPECT_EQ(congru({"run", rules, "--workers", "2", "--", "touch", sandbox / "ran"}).status, 3);
  EXPECT_FALSE(std::filesystem::exists(sandbox / "ran"));
  for (const Words& words : {Words{"--", "./no-such-program"},
                             {"true"},
                             {"--"},
                             {"--servers", "0", "--", "true"},
                             {"data.txt", "--", "true"},
                             {"--set", "train.rate=5", "--", "true"}})
    EXPECT_EQ(congru(Words{"run"} + words).status, 2) << words.back();
}

TEST_F(UsersProgram, RunsOnlyWhatTheAgentsOwnCommandLineNames) {
  const Words run = Words{"run", "--launcher", "manual", "--out", sandbox / "out"} +
                    set({"cluster.listen=127.0.0.1"}) + Words{"--", "echo", "asked"};
  Program willing({"join", sandbox / "out", "--", "echo", "allowed"});
  EXPECT_EQ(congru(run).out, "[worker/0] allowed\n");
  EXPECT_TRUE(succeeded(willing.wait()));
  const Program unwilling({"join", sandbox / "out"});
  EXPECT_TRUE(mentions(congru(run).err, {"no program to run", "-- PROGRAM"}));
}

TEST_F(UsersProgram, TheReleasedExampleLearnsTheSameByItselfAndOnAnyNumberOfServers) {
  const std::string example = beside_tests("congru_released_example");
  const std::string on_one = congru({"run", "--workers", "3", "--servers", "1", "--", example}).out;
  EXPECT_EQ(congru({"run", "--workers", "3", "--servers", "2", "--", example}).out, on_one);
  const auto loss_at = [&](const std::string& step) {
    return std::stod(on_one.substr(on_one.find(step) + step.size()));
  };
  EXPECT_GT(loss_at("step 0: loss"), 1.5);
  EXPECT_LT(loss_at("step 400: loss"), 0.1);

  ASSERT_EQ(Process({{example}, sandbox / "alone"}).wait(200), 0);
  const std::string alone = read_file(sandbox / "alone");
  EXPECT_TRUE(
      mentions(congru({"run", "--servers", "2", "--", example}).out, {alone.substr(alone.find("step 400"))}));
}

}  // namespace
}  // namespace congru::test
