#include <algorithm>
#include <cmath>
#include <csignal>

#include "tests/support/program.h"

namespace congru::test {
namespace {

class Failures : public testing::Test {
 protected:
  Words command(const Words& more = {}) const {
    return Words{"train", job, "--out", run, "--workers", "2", "--servers", "2"} + more;
  }

  void start_endless_run(const Words& more = {}) {
    program.emplace(command(set({"train.steps=1000000"}) + more));
    ASSERT_TRUE(eventually([&] { return events(run, "step").size() > 3; }));
    pids = task_pids(run);
  }

  bool nothing_runs() const {
    return std::ranges::none_of(pids, [](const auto& task) { return is_running(task.second); });
  }

  void expect_loss_of(const std::string& task, int signal, const std::string& how) {
    ::kill(pids.at(task), signal);
    const Ended ended = program->wait();
    EXPECT_EQ(ended.status, 1);
    EXPECT_TRUE(mentions(ended.err, {task + " was lost", how}));
    EXPECT_EQ(events(run, "lost").at(0).texts.at("task"), task);
    EXPECT_TRUE(nothing_runs());
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
  Path run = sandbox / "run";
  std::optional<Program> program;
  std::map<std::string, pid_t> pids;
};

TEST_F(Failures, AKilledWorkerEndsTheRunByName) {
  start_endless_run();
  expect_loss_of("worker/1", SIGKILL, "signal 9");
}

TEST_F(Failures, AKilledServerEndsTheRunByName) {
  start_endless_run();
  expect_loss_of("server/0", SIGKILL, "signal 9");
}

TEST_F(Failures, AFrozenTaskIsNoSilentHang) {
  start_endless_run(set({"cluster.timeout_seconds=3"}));
  expect_loss_of("server/1", SIGSTOP, "silent for 3 seconds");
}

TEST_F(Failures, TasksDieWithTheScheduler) {
  start_endless_run();
  ::kill(program->pid(), SIGKILL);
  program->wait();
  EXPECT_TRUE(eventually([&] { return nothing_runs(); }));
}

TEST_F(Failures, ASignalToEveryProcessAtOnceStillSaves) {
  start_endless_run();
  for (const auto& task : pids) ::kill(task.second, SIGTERM);
  const Ended ended = program->wait();
  EXPECT_EQ(ended.status, 128 + SIGTERM) << ended.err;
  EXPECT_TRUE(nothing_runs());

  const Ended scored = congru({"eval", run, sandbox / "test.txt", "--json"});
  EXPECT_TRUE(mentions(scored.err, {"not finished"}));
  EXPECT_EQ(parse_record(scored.out).numbers.at("step"), events(run, "step").back().numbers.at("step"));
}

TEST_F(Failures, ASecondRunKeepsOutOfTheFolder) {
  start_endless_run();
  const Ended second = congru(command());
  EXPECT_EQ(second.status, 2);
  EXPECT_TRUE(mentions(second.err, {"another congru"}));
  EXPECT_TRUE(is_running(program->pid()));
}

TEST_F(Failures, DivergenceStopsTheRunAndKeepsTheLastGoodCheckpoint) {
  const Ended ended = congru(
      command(set({"train.optimizer=sgd", "train.rate=1e30", "train.clip=0", "train.checkpoint_steps=1"})));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.err, {"finite", "train.rate"}));
  EXPECT_FALSE(std::filesystem::exists(run / "model.safetensors"));
  ASSERT_TRUE(std::filesystem::exists(run / "checkpoints/step-00000001/manifest.json"));
  for (const auto& [name, values] : read_tensors(run / "checkpoints/step-00000001/shard-0.safetensors")) {
    EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) << name;
  }
}

}  // namespace
}  // namespace congru::test
