#include <csignal>
#include <list>
#include <set>

#include "comm/net/endpoint.h"
#include "runtime/contact_files.h"
#include "tests/support/program.h"

// Agents that are started by hand, over TCP on loopback.

namespace congru::test {
namespace {

class ByHand : public testing::Test {
 protected:
  Words train(const Words& more = {}) const {
    return Words{"train", job, hosts, "--out", run, "--launcher", "manual"} +
           set({"cluster.listen=127.0.0.1"}) + more;
  }
  void join(const Words& some) {
    for (const std::string& name : some) agents.emplace_back(Words{"join", run, "--name", name});
  }
  std::string address() const {
    EXPECT_TRUE(eventually([&] { return read_contact(RunFolder(run)).run != 0; }));
    return read_contact(RunFolder(run)).address;
  }
  void expect_bits_of_one_process(const Words& more = {}) const {
    ASSERT_TRUE(succeeded(congru(Words{"train", job, "--out", sandbox / "alone"} + more)));
    EXPECT_TRUE(read_file(run / "model.safetensors") == read_file(sandbox / "alone/model.safetensors"));
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
  std::string hosts =
      sandbox.write("hosts.toml", "[[hosts]]\nname = 'a'\n[[hosts]]\nname = 'it is \"$b\"'\n");
  Words names{"a", "it is \"$b\""};
  Path run = sandbox / "the 'run' $HOME";
  std::list<Program> agents;
};

TEST_F(ByHand, AgentsMayStartFirstAndTheClusterChangesNoBit) {
  for (const char* encrypt : {"cluster.encrypt=true", "cluster.encrypt=false"}) {
    std::filesystem::remove_all(run);
    join(names);
    ASSERT_TRUE(succeeded(congru(train(set({encrypt})))));
    for (Program& agent : std::exchange(agents, {})) EXPECT_TRUE(succeeded(agent.wait()));
    expect_bits_of_one_process();
  }
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(run / "secret").permissions(), perms::owner_read | perms::owner_write);
}

TEST_F(ByHand, ThePrintedLinesWorkInAShellAndItSaysForWhomItWaits) {
  Program scheduler(train());
  ASSERT_TRUE(eventually(
      [&] { return mentions(scheduler.errors(), {"waiting for the agents of hosts a and it is"}); }));
  std::list<Process> shells;
  std::istringstream lines(scheduler.errors());
  for (std::string line; std::getline(lines, line);) {
    if (mentions(line, {" join "}))
      shells.emplace_back(Command{{"sh", "-c", "exec " + line}, sandbox / "log"});
  }
  EXPECT_EQ(shells.size(), 2);
  EXPECT_TRUE(succeeded(scheduler.wait()));
}

TEST_F(ByHand, IPv6Works) {
  try {
    Endpoint(Secret::draw(), 1, {}).listen_remotely("::1", {}, true);
  } catch (const std::exception& error) {
    GTEST_SKIP() << "this host has no IPv6: " << error.what();
  }
  join(names);
  ASSERT_TRUE(succeeded(congru(train(set({"cluster.listen=::1"})))));
  EXPECT_TRUE(mentions(read_file(run / "tasks.json"), {"tcp://[::1]:"}));
}

TEST_F(ByHand, AWrongSecretIsNamedAtBothEndsAndHarmsNothing) {
  Program scheduler(train());
  const Ended stranger =
      congru({"join", address(), "--name", "a", "--secret-file", "-"}, "not the secret of this job");
  EXPECT_EQ(stranger.status, 1);
  EXPECT_TRUE(mentions(stranger.err, {"the secret is wrong"}));
  join(names);
  const Ended ended = scheduler.wait();
  EXPECT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"turned away", "secret"}));
}

TEST_F(ByHand, ASecretThatIsMissingShortOrOpenToOthersIsRefused) {
  const Words join{"join", "127.0.0.1:1", "--wait", "0"};
  EXPECT_TRUE(mentions(congru(join).err, {"--secret-file", "CONGRU_SECRET"}));
  EXPECT_TRUE(mentions(congru(join + Words{"--secret-file", "-"}, "short").err, {"at least 16"}));
  const std::string open = sandbox.write("open", "0123456789abcdef\n");
  std::filesystem::permissions(open, std::filesystem::perms::others_read, std::filesystem::perm_options::add);
  EXPECT_TRUE(mentions(congru(join + Words{"--secret-file", open}).err, {"chmod 600"}));
}

TEST_F(ByHand, AnotherVersionIsNamed) {
  Program scheduler(train());
  const std::string endpoint = "tcp://" + address();
  Endpoint agent(read_secret(run / "secret", SecretReaders::kOwner), 0, {{RoleKind::kAgent, 1}});
  agent.call_scheduler(endpoint);
  agent.send(kScheduler, Join{"a", "0.0.7"});
  EXPECT_TRUE(mentions(scheduler.wait().err, {"host a", "Congru 0.0.7", "one version"}));
}

TEST_F(ByHand, AHostThatIsNotAsDescribedIsNamed) {
  hosts = sandbox.write("gpus.toml", "[[hosts]]\nname = 'a'\ngpus = 64\n");
  join({"a"});
  const Ended ended = congru(train({"--device", "cuda", "--replicas", "64"}));
  EXPECT_EQ(ended.status, 3);
  EXPECT_TRUE(mentions(ended.err, {"host a is not as described", "not 64"}));
  EXPECT_EQ(agents.front().wait().status, 1);
}

TEST_F(ByHand, AHostThatNeverComesIsNamed) {
  join({"a"});
  const Ended ended = congru(train(set({"cluster.start_seconds=4"})));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.err, {"it is \"$b\" did not join within 4 seconds"}));
}

TEST_F(ByHand, AKilledHostCostsTheOtherHostsNoTask) {
  Program scheduler(train(set({"train.steps=1000000"})));
  join(names);
  ASSERT_TRUE(eventually([&] { return !events(run, "step").empty(); }));
  std::set<std::string> doomed;
  for (const auto& [task, pid] : task_pids(run)) {
    if (parent_of(pid) == agents.back().pid()) doomed.insert(task);
  }
  ::kill(agents.back().pid(), SIGKILL);
  ASSERT_TRUE(eventually([&] { return !events(run, "rollback").empty(); }));
  const std::size_t before = events(run, "step").size();
  ASSERT_TRUE(eventually([&] { return events(run, "step").size() > before + 300; }));
  std::set<std::string> lost;
  for (const Record& loss : events(run, "lost")) lost.insert(loss.texts.at("task"));
  EXPECT_EQ(lost, doomed);

  ::kill(scheduler.pid(), SIGKILL);
  EXPECT_TRUE(mentions(agents.front().wait().err, {"the scheduler was lost"}));
}

TEST_F(ByHand, AnAgentThatWasGivenUpJoinsAgain) {
  Program scheduler(train(set({"train.steps=1000000", "cluster.timeout_seconds=3"})));
  join(names);
  ASSERT_TRUE(eventually([&] { return !events(run, "step").empty(); }));
  ::kill(agents.front().pid(), SIGSTOP);
  ASSERT_TRUE(eventually([&] { return mentions(scheduler.errors(), {"host a was lost"}); }));
  ::kill(agents.front().pid(), SIGCONT);
  EXPECT_TRUE(eventually([&] { return mentions(scheduler.errors(), {"host a gets 1 worker"}); }))
      << scheduler.errors();
  ::kill(scheduler.pid(), SIGINT);
  EXPECT_EQ(agents.front().wait().status, 128 + SIGINT);
}

TEST_F(ByHand, AnAgentMayComeBackBeforeItsLossIsNoticed) {
  Program scheduler(train(set({"train.steps=1000000", "cluster.timeout_seconds=3"})));
  join(names);
  ASSERT_TRUE(eventually([&] { return !events(run, "step").empty(); }));
  ::kill(agents.front().pid(), SIGSTOP);
  join({"a"});
  EXPECT_TRUE(eventually([&] { return mentions(scheduler.errors(), {"host a gets 1 worker"}); }))
      << scheduler.errors();
  EXPECT_TRUE(mentions(agents.back().errors(), {"host a has an agent already"}));
  agents.pop_front();
  ::kill(scheduler.pid(), SIGINT);
  EXPECT_EQ(agents.back().wait().status, 128 + SIGINT);
}

TEST_F(ByHand, AHostMayJoinAndLeaveARunningJob) {
  Program scheduler(train(set({"train.steps=1000000"})));
  join(names);
  ASSERT_TRUE(eventually([&] { return !events(run, "step").empty(); }));
  join({"late"});
  ASSERT_TRUE(eventually([&] { return task_pids(run).contains("worker/2"); }));
  ::kill(agents.back().pid(), SIGHUP);
  ASSERT_TRUE(eventually([&] { return !events(run, "lost").empty(); }));
  const std::size_t before = events(run, "step").size();
  ASSERT_TRUE(eventually([&] { return events(run, "step").size() > before + 3; }));
  ::kill(scheduler.pid(), SIGINT);
  EXPECT_EQ(scheduler.wait().status, 128 + SIGINT);
  EXPECT_EQ(agents.front().wait().status, 128 + SIGINT);
  EXPECT_TRUE(events(run, "rollback").empty());

  const Words to_the_end = set({"train.steps=" + std::to_string(events(run, "step").size() + 2)});
  ASSERT_TRUE(succeeded(congru(Words{"train", job, "--out", run} + to_the_end)));
  expect_bits_of_one_process(to_the_end);
}

}  // namespace
}  // namespace congru::test
