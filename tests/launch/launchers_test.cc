#include "launch/cluster/launchers.h"

#include "base/error.h"
#include "job/host_file.h"
#include "launch/cluster/launches.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

Words names_in(std::string_view host_file) {
  const Sandbox sandbox;
  Words names;
  for (const Host& host : read_host_file(sandbox.write("hosts", host_file))) names.push_back(host.name);
  return names;
}

TEST(HostFile, ReadsAlikeHoweverItWasWritten) {
  for (const char* text :
       {"a\nb\n", "\uFEFFa\r\n\r\nb", "# mine\n  a slots=4 max_slots=8\nb\tslots = 2 # old\n", "a:4\nb:4\n",
        "a\na\nb\nA\n"}) {
    EXPECT_EQ(names_in(text), (Words{"a", "b"})) << text;
  }
  EXPECT_EQ(names_in("me@a\nfd00::1\n"), (Words{"me@a", "fd00::1"}));
}

TEST(HostFile, NamesALineThatIsNotOneHost) {
  for (const char* text : {"a\nb c\n", "a\nb,c\n", "a\nnode[1-4]\n", "a\n10.0.0.1 b slots=2\n"})
    EXPECT_TRUE(
        mentions(message_of<UsageError>([&] { names_in(text); }), {"hosts:2:", "one name on each line"}))
        << text;
  EXPECT_TRUE(mentions(message_of<UsageError>([&] { names_in("# none\n"); }), {"names no host"}));
}

TEST(Launchers, PutTheSecretIntoNoArgument) {
  const Invitation invitation{"head:7000", Secret::draw(), "logs"};
  for (const Launcher launcher : {Launcher::kLocal, Launcher::kSsh, Launcher::kSlurm, Launcher::kMpi}) {
    const Command command = launches_for({.launcher = launcher}, {{"a"}, {"b"}}, invitation).at(0).command;
    for (const std::string& argument : command.arguments)
      EXPECT_FALSE(mentions(argument, {invitation.secret.text()}));
    EXPECT_TRUE(mentions(command.environment.empty() ? command.input : command.environment[0],
                         {invitation.secret.text()}));
    EXPECT_EQ(command.own_group, launcher != Launcher::kLocal);
  }
}

TEST(Launchers, KeepNamesAndPathsAsTextInTheRemoteShell) {
  const Sandbox sandbox;
  const std::string name = "-o '$(touch x)' \"`b`\";\\";
  const Words ssh = launches_for({.launcher = Launcher::kSsh, .program = "/my apps/$congru"}, {{name}},
                                 {"[::1]:7", Secret::draw()})
                        .at(0)
                        .command.arguments;
  EXPECT_EQ(Words(ssh.end() - 3, ssh.end() - 1), (Words{"--", name}));
  ASSERT_EQ(Process({{"sh", "-c", "printf '%s\\n' " + ssh.back()}, sandbox / "words"}).wait(60), 0);
  EXPECT_EQ(read_file(sandbox / "words"),
            "/my apps/$congru\njoin\n[::1]:7\n--wait=10\n--name=" + name + "\n--secret-file=-\n");
}

TEST(Launchers, MayEndAtTheStartOnlyIfTheirHostHasAnotherAgent) {
  struct Nowhere final : Network {
    void send(TaskId /*to*/, Message /*message*/) override {}
  } network;
  HostRegistry registry({}, network);
  registry.receive({RoleKind::kAgent, 1}, Join{.host = "a", .agents = 4});
  const Sandbox sandbox;
  const auto verdict = [&](const std::string& program, const std::string& host) {
    const ClusterSpec cluster;
    Launches launches(cluster, {{{{program}, sandbox / "log"}, host}});
    launches.wait(60);
    return message_of<Error>([&] { launches.check(registry); });
  };
  EXPECT_EQ(verdict("true", "a"), "(nothing was thrown)");
  EXPECT_TRUE(mentions(verdict("true", "b"), {"the agent of host b ended"}));
  EXPECT_TRUE(mentions(verdict("false", "a"), {"the agent of host a ended"}));
}

TEST(Launchers, ThatLackTheirHostsSayHowToGiveThem) {
  const Sandbox sandbox;
  const Words train{"train", write_small_job(sandbox), "--out", sandbox / "run"};
  EXPECT_TRUE(mentions(congru(train + Words{"--launcher", "ssh"}).err, {"[[hosts]]", "--hostfile"}));
  EXPECT_TRUE(mentions(congru(train + Words{"--hostfile", sandbox.write("hosts", "a\nb\n")}).err,
                       {"--launcher ssh"}));
  EXPECT_FALSE(std::filesystem::exists(sandbox / "run"));
}

TEST(Launchers, GoToAHostsAddressAndThenToItsName) {
  const Invitation invitation{"head:7000", Secret::draw(), "logs"};
  for (const Launcher launcher : {Launcher::kSsh, Launcher::kMpi}) {
    const auto goes_to_address = [](const Command& command) {
      return std::ranges::any_of(command.arguments,
                                 [](const std::string& word) { return word.ends_with("10.0.0.2"); });
    };
    const Launch launch =
        launches_for({.launcher = launcher}, {{.name = "a", .address = "10.0.0.2"}}, invitation).at(0);
    EXPECT_TRUE(goes_to_address(launch.command));
    ASSERT_TRUE(launch.second_try);
    EXPECT_FALSE(goes_to_address(*launch.second_try));
    EXPECT_FALSE(launches_for({.launcher = launcher}, {{"a"}}, invitation).at(0).second_try);
  }
}

}  // namespace
}  // namespace congru::test
