#include <fmt/format.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/store/users_program.h"

namespace congru::test {
namespace {

namespace fs = std::filesystem;

class InALoop : public UsersProgram, public testing::WithParamInterface<const char*> {};

TEST_P(InALoop, PassesOnThreeRanksAndAlone) {
  expect_pass(GetParam());
  fs::remove_all(sandbox / "store");
  EXPECT_EQ(Process(alone(GetParam())).wait(60), 0) << read_file(sandbox / "alone");
}

INSTANTIATE_TEST_SUITE_P(Ranks, InALoop,
                         testing::Values("InALoopComputeEachSliceOnceAndSeeTheStepsBefore",
                                         "InALoopWithStalenessStayWithinIt", "MixLoopsWithStepsOfTheirOwn",
                                         "MayBreakOutOfALoop", "KeepTheStepThatTheyFinishedBeforeABreak",
                                         "AreToldOfAWrongCallAboutALoopAndGoOn"),
                         [](const auto& tested) { return tested.param; });

TEST_F(UsersProgram, ResumesItsLoopOnAnotherCluster) {
  expect_pass("AreToldOfAWrongCallAboutALoopAndGoOn");
  expect_pass("ResumeOnlyWithTheSameSlices", {"--workers", "2", "--servers", "3"});
}

TEST_F(UsersProgram, ByItselfResumesAndLocksItsFolder) {
  for (const char* test :
       {"DoNothingAtThePlacesThatAResumedRunHasPassed", "KeepASecondProgramOutOfTheirFolder",
        "ResumeWithTheSavedRateUnlessTheProgramsHasChanged"}) {
    fs::remove_all(sandbox / "store");
    EXPECT_EQ(Process(alone(test)).wait(60), 0) << read_file(sandbox / "alone");
  }
}

TEST_F(UsersProgram, IsRefusedTheSameLoopAgainWhenItsRanksAreReplaced) {
  const Ended ended = congru(command("AbortIfTheirLoopIsRefused"));
  EXPECT_EQ(ended.status, 1);
  EXPECT_FALSE(mentions(ended.out, {"[  PASSED  ] 1 test"}));
}

TEST_F(UsersProgram, HasARankReplacedThatThrowsExitsOrHangsInItsLoop) {
  for (const auto& [fault, words] : {std::pair{"throw", "an exception"},
                                     {"exit", "status 3"},
                                     {"hang", "its slice took more than 3 seconds"}}) {
    for (const char* name : {"store", "fault"}) fs::remove_all(sandbox / name);
    const Ended ended = congru(
        command("CountThroughAFault", set({"cluster.stall_seconds=3"}), {std::string("FAULT=") + fault}));
    EXPECT_TRUE(succeeded(ended)) << ended.out;
    EXPECT_TRUE(mentions(ended.err, {"was lost", words, "slice 2 of step 5"}));
  }
}

TEST_F(UsersProgram, ByItselfSavesItsLoopOnASignalAndResumes) {
  EXPECT_EQ(Process(alone("CountThroughAFault", {"FAULT=signal"})).wait(60), SIGTERM);
  EXPECT_EQ(Process(alone("CountThroughAFault", {"FAULT=signal"})).wait(60), 0);
  EXPECT_TRUE(mentions(read_file(sandbox / "alone"), {"stopped after step 5", "after step 5\n"}));
}

TEST_F(UsersProgram, SavesItsLoopOnASignalToTheSchedulerOrToEveryProcess) {
  for (const bool to_all : {false, true}) {
    for (const char* name : {"store", "under way"}) fs::remove_all(sandbox / name);
    Program run(command("LoopEndlessly"));
    ASSERT_TRUE(eventually([&] { return fs::exists(sandbox / "under way"); }));
    const std::map<std::string, pid_t> pids = task_pids(sandbox / "out");
    ::kill(run.pid(), SIGTERM);
    for (const auto& task : to_all ? pids : decltype(pids){}) ::kill(task.second, SIGTERM);
    const Ended ended = run.wait();
    EXPECT_EQ(ended.status, 128 + SIGTERM);
    EXPECT_TRUE(mentions(ended.err, {"stopped after step", "the same command resumes"}));
    EXPECT_FALSE(mentions(ended.out, {"the loop has ended"}));
    expect_pass("FindWholeStepsInTheEndlessLoopsSave");
  }
}

TEST_F(UsersProgram, IsToldWhatIsKeptIfTheSaveOnASignalFails) {
  Process run({with_full_disk() + command("LoopEndlessly"), sandbox / "errors"});
  ASSERT_TRUE(eventually([&] { return fs::exists(sandbox / "under way"); }));
  run.signal(SIGTERM);
  EXPECT_NE(run.wait(60).value_or(0), 0);
  EXPECT_TRUE(mentions(read_file(sandbox / "errors"), {"File too large", "nothing of this run is saved"}));
}

// The example prints its loss after every hundred steps. KILLS sets how many runs get each kind of fault.
class FactorizeExample : public testing::Test {
 protected:
  static std::string last_loss(const std::string& output) {
    const std::size_t at = output.rfind("step 400: loss");
    return at == std::string::npos ? "none in: " + output : output.substr(at, output.find('\n', at) - at);
  }
  std::string loss_alone() const {
    EXPECT_EQ(Process({{example}, sandbox / "alone"}).wait(200), 0);
    return last_loss(read_file(sandbox / "alone"));
  }

  // It kills at a random moment between the first checkpoint and about the end.
  void expect_the_same_bits_through(const std::function<pid_t(std::map<std::string, pid_t>&)>& victim) {
    const std::string expected = loss_alone();
    const std::string given = environment("KILLS");
    for (int struck = 0; struck < (given.empty() ? 3 : std::stoi(given));) {
      for (const char* name : {"out", "store"}) fs::remove_all(sandbox / name);
      Program run(command);
      const Path moment = sandbox / fmt::format("store/saves/step-{:08}", 1 + random() % 7);
      ASSERT_TRUE(eventually([&] { return fs::exists(moment) || !is_running(run.pid()); })) << run.errors();
      std::map<std::string, pid_t> pids = task_pids(sandbox / "out");
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
      if (const pid_t pid = is_running(pids.at("server/0")) ? victim(pids) : 0; pid > 0) ::kill(pid, SIGKILL);
      const Ended ended = run.wait();
      ASSERT_TRUE(succeeded(ended));
      EXPECT_EQ(last_loss(ended.out), expected) << ended.err;
      struck += mentions(ended.err, {"was lost"}) ? 1 : 0;
    }
  }

  Sandbox sandbox;
  std::string example = beside_tests("congru-factorize");
  Words command{"run",   "--workers",     "3",  "--servers", "2",
                "--out", sandbox / "out", "--", example,     sandbox / "store"};
  std::mt19937 random;
};

TEST_F(FactorizeExample, LearnsTheSameBitsAloneAndOnACluster) {
  const std::string expected = loss_alone();
  EXPECT_LT(std::stod(expected.substr(expected.rfind(' '))), 0.1);
  EXPECT_EQ(last_loss(congru(command).out), expected);
  EXPECT_EQ(task_pids(sandbox / "out").size(), 6);
}

TEST_F(FactorizeExample, KeepsItsBitsWhenARankIsKilled) {
  expect_the_same_bits_through([&](auto& pids) { return pids.at(fmt::format("worker/{}", random() % 3)); });
}

TEST_F(FactorizeExample, KeepsItsBitsWhenAServerIsKilled) {
  expect_the_same_bits_through([&](auto& pids) { return pids.at(fmt::format("server/{}", random() % 2)); });
}

// Every task of a host dies with its agent.
TEST_F(FactorizeExample, KeepsItsBitsWhenItsHostIsKilled) {
  expect_the_same_bits_through([&](auto& pids) { return parent_of(pids.at("server/0")); });
}

}  // namespace
}  // namespace congru::test
