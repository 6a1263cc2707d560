#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/support/program.h"

// What a command inherits from its shell, and what it leaves behind when a signal comes.

namespace congru::test {
namespace {

namespace fs = std::filesystem;

class Shell : public testing::Test {
 protected:
  Command after(const std::string& setup, const Words& arguments) const {
    fs::create_directory(sandbox / "tmp");
    return {.arguments =
                Words{"bash", "-c", setup + R"(; exec "$@")", "bash", beside_tests("congru")} + arguments,
            .output = sandbox / "output",
            .environment = {"TMPDIR=" + (sandbox / "tmp").string()}};
  }
  Words train(const Words& more = {}) const { return Words{"train", job, "--out", run} + more; }
  std::string output() const { return read_file(sandbox / "output"); }
  void await_steps(std::size_t count) const {
    ASSERT_TRUE(eventually([&] { return events(run, "step").size() >= count; })) << output();
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
  Path run = sandbox / "runs/run";
};

TEST_F(Shell, CtrlCWhileTheDataIsReadLeavesNothingBehind) {
  std::string text = sample_text(1000);
  while (text.size() < 100'000'000) text += text;
  const Words large = set({"data.train=" + sandbox.write("large.txt", text)});
  Process training(after(":", train(large)));
  ASSERT_TRUE(eventually([&] { return fs::exists(run / "token-ids.partial"); }));
  training.signal(SIGINT);
  EXPECT_EQ(training.wait(60), (128 + SIGINT) << 8);
  EXPECT_FALSE(fs::exists(sandbox / "runs"));

  Process planning(after(":", Words{"plan", job} + large));
  ASSERT_TRUE(eventually([&] { return !fs::is_empty(sandbox / "tmp"); }));
  planning.signal(SIGTERM);
  EXPECT_EQ(planning.wait(60), SIGTERM);
  EXPECT_TRUE(fs::is_empty(sandbox / "tmp"));
}

TEST_F(Shell, AClosedTerminalSavesTheRun) {
  for (const char* servers : {"0", "1"}) {
    fs::remove_all(run);
    Command command = after(":", train(Words{"--servers", servers} + set({"train.steps=1000000"})));
    command.own_group = true;
    Process training(command);
    await_steps(3);
    training.signal(SIGHUP);
    EXPECT_EQ(training.wait(60), (128 + SIGHUP) << 8) << output();
    const double last = events(run, "step").back().numbers.at("step");
    EXPECT_TRUE(fs::exists(run / fmt::format("checkpoints/step-{:08.0f}/manifest.json", last)));
  }
}

TEST_F(Shell, UnderNohupTheRunGoesOn) {
  Process training(after("trap '' HUP", train(set({"train.steps=1000000"}))));
  await_steps(3);
  training.signal(SIGHUP);
  await_steps(events(run, "step").size() + 200);
}

TEST_F(Shell, AFailedProgramIsAFailureEvenWhereSigchldIsIgnored) {
  EXPECT_EQ(Process(after("trap '' CHLD", {"run", "--", "sh", "-c", "exit 5"})).wait(60), 1 << 8);
  EXPECT_TRUE(mentions(output(), {"status 5"}));
}

TEST_F(Shell, AChildThatWasReapedElsewhereHasNotSucceeded) {
  Process child({{"false"}, sandbox / "output"});
  ::waitpid(child.pid(), nullptr, 0);
  EXPECT_EQ(child.status(), kUnknownStatus);
  EXPECT_TRUE(mentions(describe_end(kUnknownStatus), {"no record"}));
}

TEST_F(Shell, TooFewOpenFilesAreRefusedWithANumberThatSuffices) {
  const Words cluster = train(Words{"--workers", "3", "--servers", "12"} + set({"train.checkpoint_steps=9"}));
  EXPECT_EQ(Process(after("ulimit -n 30", cluster)).wait(60), 3 << 8);
  EXPECT_TRUE(mentions(output(), {"up to 94 open files", "is 30", "ulimit"}));
  EXPECT_FALSE(fs::exists(run));
  for (const char* steps : {"train.steps=5", "train.steps=12"})
    EXPECT_EQ(Process(after("ulimit -n 94; ulimit -Sn 20", cluster + set({steps}))).wait(60), 0) << output();
  EXPECT_FALSE(mentions(output(), {"was lost"}));
  // In one process, it needs them for the twelve servers' checkpoint.
  EXPECT_EQ(Process(after("ulimit -n 16", train())).wait(60), 3 << 8);
  EXPECT_TRUE(mentions(output(), {"up to 28 open files"}));
  EXPECT_EQ(Process(after("ulimit -n 28", train())).wait(60), 0) << output();
}

}  // namespace
}  // namespace congru::test
