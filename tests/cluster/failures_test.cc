#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <random>
#include <thread>

#include "tests/support/program.h"

namespace congru::test {
namespace {

class Failures : public testing::Test {
 protected:
  Words command(const Words& more = {}) const {
    return Words{"train", job, "--out", run, "--workers", "2", "--servers", "2"} + more;
  }

  void start_endless_run(const Words& more = {}) {
    const std::size_t before = events(run, "step").size();
    program.emplace(command(set({"train.steps=1000000"}) + more));
    ASSERT_TRUE(eventually([&] { return events(run, "step").size() > before + 3; }));
    pids = task_pids(run);
  }

  bool nothing_runs() const {
    return std::ranges::none_of(pids, [](const auto& task) { return is_running(task.second); });
  }

  Index last_step() const { return static_cast<Index>(events(run, "step").back().numbers.at("step")); }

  // Until the run has passed the highest step so far, with every task running again.
  void await_recovery() {
    const std::vector<double> steps = series(events(run, "step"), "step");
    const auto goal = static_cast<Index>(std::ranges::max(steps)) + 2 + static_cast<Index>(random() % 9);
    ASSERT_TRUE(eventually([&] {
      pids = task_pids(run);
      return last_step() > goal && pids.size() == 5 && std::ranges::none_of(struck, is_running);
    })) << program->errors();
  }

  void strike(const std::string& task, int signal) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    struck.push_back(pids.at(task));
    ::kill(struck.back(), signal);
    await_recovery();
  }

  void expect_undisturbed_bits() {
    const pid_t agent = parent_of(pids.at("worker/0"));
    ::kill(program->pid(), SIGINT);
    EXPECT_EQ(program->wait().status, 128 + SIGINT);
    EXPECT_TRUE(nothing_runs() && !is_running(agent));
    const Words to_the_end = set({"train.steps=" + std::to_string(last_step() + 3)});
    EXPECT_TRUE(succeeded(congru(command(to_the_end))));
    EXPECT_TRUE(succeeded(congru(Words{"train", job, "--out", sandbox / "whole"} + to_the_end)));
    EXPECT_TRUE(read_file(run / "model.safetensors") == read_file(sandbox / "whole/model.safetensors"));
  }

  std::mt19937 random;
  std::vector<pid_t> struck;
  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
  Path run = sandbox / "run";
  std::optional<Program> program;
  std::map<std::string, pid_t> pids;
};

TEST_F(Failures, LostWorkersCauseNoRollbackAndChangeNoBit) {
  start_endless_run(set({"cluster.timeout_seconds=3"}));
  for (int time = 0; time < 6; ++time)
    strike(time % 2 == 0 ? "worker/0" : "worker/1", time == 3 ? SIGSTOP : SIGKILL);
  EXPECT_TRUE(mentions(program->errors(), {"worker/0 was lost", "signal 9", "silent for 3 seconds"}));
  EXPECT_EQ(events(run, "lost").size(), 6);
  EXPECT_TRUE(events(run, "rollback").empty());
  expect_undisturbed_bits();
}

TEST_F(Failures, LostServersRollBackAndChangeNoBit) {
  start_endless_run(set({"cluster.timeout_seconds=3", "train.checkpoint_steps=5"}));
  for (int time = 0; time < 6; ++time)
    strike(time % 2 == 0 ? "server/0" : "server/1", time == 3 ? SIGSTOP : SIGKILL);
  for (const Record& loss : events(run, "lost")) EXPECT_TRUE(mentions(loss.texts.at("task"), {"server/"}));
  const std::vector<double> rollbacks = series(events(run, "rollback"), "step");
  ASSERT_EQ(rollbacks.size(), 6);
  EXPECT_EQ(std::fmod(rollbacks.back(), 5), 0);
  expect_undisturbed_bits();
}

TEST_F(Failures, ARollbackPassesOverADamagedCheckpoint) {
  start_endless_run(set({"train.checkpoint_steps=50"}));
  // While a worker is frozen, no later checkpoint begins.
  ASSERT_TRUE(
      eventually([&] { return last_step() > 100 && last_step() % 50 > 10 && last_step() % 50 < 30; }));
  ::kill(pids.at("worker/0"), SIGSTOP);
  const std::string damaged = damage_newest_checkpoint(run / "checkpoints");
  ::kill(pids.at("server/0"), SIGKILL);
  ::kill(pids.at("worker/0"), SIGCONT);
  struck.push_back(pids.at("server/0"));
  await_recovery();
  EXPECT_TRUE(mentions(program->errors(), {damaged + " is damaged"}));
  // The servers find the damage as they load.
  const double step = std::stod(damaged.substr(5));
  EXPECT_EQ(series(events(run, "rollback"), "step"), (std::vector{step, step - 50}));
  expect_undisturbed_bits();
}

TEST_F(Failures, AKilledAgentTakesItsTasksAlongAndIsStartedAgain) {
  start_endless_run();
  for (const char* task : {"worker/0", "worker/1", "server/0", "server/1"}) struck.push_back(pids.at(task));
  ::kill(parent_of(struck.front()), SIGKILL);
  await_recovery();
  expect_undisturbed_bits();
}

TEST_F(Failures, EveryProcessEndsWithAKilledOrFrozenSchedulerAndTheSameCommandResumes) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    start_endless_run(set({"cluster.timeout_seconds=3", "train.checkpoint_steps=3"}));
    pids["agent"] = parent_of(pids.at("worker/0"));
    ::kill(pids.extract("scheduler").mapped(), signal);
    EXPECT_TRUE(eventually([&] { return nothing_runs(); }));
  }
  // A scheduler that thaws starts them all again.
  ::kill(program->pid(), SIGCONT);
  await_recovery();
  expect_undisturbed_bits();
}

TEST_F(Failures, AFullDiskFailsTheCheckpointAndLeavesTheEarlierOnesWhole) {
  ASSERT_TRUE(succeeded(congru(command(set({"train.steps=4"})))));
  const Path errors = sandbox / "errors";
  EXPECT_EQ(Process({with_full_disk() + command(set({"train.steps=8"})), errors}).wait(200), 1 << 8);
  EXPECT_TRUE(
      mentions(read_file(errors), {"the checkpoint of step 8 failed", "File too large",
                                   "steps 5 to 8 are not saved", "the checkpoint of step 4 is intact"}));
  EXPECT_FALSE(std::filesystem::exists(run / "checkpoints/step-00000008"));
  EXPECT_TRUE(mentions(congru(command(set({"train.steps=8"}))).err, {"after step 4"}));
}

TEST_F(Failures, AFirstSaveThatFailsAfterASignalSaysThatNothingIsKept) {
  // metrics.jsonl is under the same limit.
  Process training(
      {with_full_disk(2000) + command(set({"train.steps=1000000", "model.hidden=400"})), sandbox / "errors"});
  ASSERT_TRUE(eventually([&] { return events(run, "step").size() > 1; }));
  training.signal(SIGTERM);
  EXPECT_EQ(training.wait(200), 1 << 8);
  EXPECT_TRUE(mentions(read_file(sandbox / "errors"), {"File too large", "nothing of this run is saved"}));
}

TEST_F(Failures, AFinishedModelOutlivesALaterCommandThatFails) {
  ASSERT_TRUE(succeeded(congru(command())));
  const std::string model = read_file(run / "model.safetensors");
  EXPECT_EQ(congru(command({"--trace", run / "model.safetensors"})).status, 2);
  EXPECT_TRUE(read_file(run / "model.safetensors") == model);
}

TEST_F(Failures, ASignalToTheAgentAloneIsPassedOn) {
  start_endless_run();
  ::kill(parent_of(pids.at("worker/0")), SIGTERM);
  EXPECT_EQ(program->wait().status, 128 + SIGTERM);
  EXPECT_TRUE(
      std::filesystem::exists(run / fmt::format("checkpoints/step-{:08}/manifest.json", last_step())));
}

TEST_F(Failures, ASignalToEveryProcessAtOnceStillSaves) {
  start_endless_run();
  pids["agent"] = parent_of(pids.at("worker/0"));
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
  for (const auto& [name, values] : read_tensors(shard_file(run / "checkpoints/step-00000001", 0))) {
    EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) << name;
  }
}

}  // namespace
}  // namespace congru::test
