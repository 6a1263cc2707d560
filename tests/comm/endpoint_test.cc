#include "comm/net/endpoint.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <zmq.hpp>

#include "base/error.h"
#include "comm/messages/codec.h"
#include "comm/net/addresses.h"
#include "comm/net/socket_tuning.h"
#include "tests/support/program.h"

// Real sockets, on loopback or in a folder.

namespace congru::test {
namespace {

constexpr RunId kRun = 7;
constexpr Peer kServer{server_id(0), 1};
constexpr Peer kWorker{worker_id(0), 2};

std::optional<Incoming> await(Endpoint& network, double seconds = 30) {
  std::optional<Incoming> incoming;
  for (const Stopwatch watch; !incoming && watch.seconds() < seconds;)
    incoming = network.receive(std::chrono::milliseconds(10));
  return incoming;
}

// By whether the link is encrypted.
class AServersPort : public testing::TestWithParam<bool> {
 protected:
  Incoming answer_to_probe(const Secret& offered, bool encrypt) {
    Endpoint worker(offered, kRun, kWorker);
    worker.set_link_settings({.deadlines = {2}, .encrypt = encrypt}, "elsewhere");
    worker.connect({kServer, {"", {"127.0.0.1"}, port}});
    worker.send(kServer.task, Probe{});
    while (true) {
      if (const auto incoming = await(server, 0.02)) {
        ++admitted;
        server.send(incoming->from, incoming->message);
      }
      if (std::optional<Incoming> answer = await(worker, 0.02)) return std::move(*answer);
    }
  }

  Secret secret = Secret::draw();
  Endpoint server{secret, kRun, kServer};
  Index port = server.listen_remotely("127.0.0.1", {}, GetParam());
  Index admitted = 0;
};
INSTANTIATE_TEST_SUITE_P(Encrypted, AServersPort, testing::Bool());

TEST_P(AServersPort, AdmitsTheSecret) {
  EXPECT_TRUE(std::holds_alternative<Probe>(answer_to_probe(secret, GetParam()).message));
}

TEST_P(AServersPort, TurnsAwayAnotherSecretAndAnotherMechanism) {
  EXPECT_TRUE(std::holds_alternative<Lost>(answer_to_probe(Secret::draw(), GetParam()).message));
  EXPECT_TRUE(mentions(server.take_refusal().value_or(""), {"secret"}));
  EXPECT_TRUE(std::holds_alternative<Lost>(answer_to_probe(secret, !GetParam()).message));
  EXPECT_EQ(admitted, 0);
}

TEST_P(AServersPort, TurnsAwayACallerWithoutCredentialsOrWithOnlyItsOpenKey) {
  zmq::context_t context;
  for (const bool with_open_key : {false, true}) {
    zmq::socket_t caller(context, zmq::socket_type::dealer);
    caller.set(zmq::sockopt::linger, 0);
    const Secret::KeyPair own = Secret::draw().caller_keys();
    const Secret::KeyPair servers = secret.listener_keys();
    if (with_open_key) {
      caller.set(zmq::sockopt::curve_serverkey, zmq::buffer(servers.open));
      caller.set(zmq::sockopt::curve_publickey, zmq::buffer(own.open));
      caller.set(zmq::sockopt::curve_secretkey, zmq::buffer(own.hidden));
    }
    caller.connect(remote_endpoint("127.0.0.1", port));
    ASSERT_TRUE(caller.send(
        zmq::message_t(encode({.run = kRun, .from = kWorker, .to = kServer, .message = Probe{}}).fields),
        zmq::send_flags::none));
    EXPECT_FALSE(await(server, 0.5));
  }
}

TEST_P(AServersPort, DeliversItsLastMessageToACallerThatLooksOnlyAfterItHasClosed) {
  Sockets sockets(secret, kRun);
  Links links(kRun, kWorker, sockets);
  {
    Endpoint closing(secret, kRun, kServer);
    links.connect({kServer});
    sockets.dial(kServer.task,
                 remote_endpoint("127.0.0.1", closing.listen_remotely("127.0.0.1", {}, GetParam())),
                 GetParam());
    links.send(kServer.task, Probe{});
    ASSERT_TRUE(await(closing));
    closing.send(kWorker.task, Failed{"why it failed"});
  }
  // Sending finds that the connection is closed, and reads nothing.
  ASSERT_TRUE(eventually([&] { return !sockets.transmit({.to = kServer, .message = Heartbeat{}}); }));
  sockets.poll(std::chrono::milliseconds(0), links);
  const std::optional<Incoming> last = links.next();
  ASSERT_TRUE(last);
  EXPECT_EQ(std::get<Failed>(last->message).reason, "why it failed");
}

TEST(Endpoint, TellsACallerOfAnotherVersionItsOwn) {
  const TemporaryFolder folder("/tmp");
  Endpoint scheduler(Secret::draw(), kRun, {kScheduler});
  scheduler.listen_locally(folder.path() / "socket");
  zmq::context_t context;
  zmq::socket_t caller(context, zmq::socket_type::dealer);
  caller.set(zmq::sockopt::rcvtimeo, 30'000);
  caller.connect(local_endpoint(folder.path() / "socket"));
  std::string other = version_frames().fields;
  other[4] = 99;
  zmq::message_t answer;
  ASSERT_TRUE(caller.send(zmq::message_t(other), zmq::send_flags::none) && caller.recv(answer));
  EXPECT_EQ(answer.to_string(), version_frames().fields);
  EXPECT_TRUE(mentions(scheduler.take_refusal().value_or(""), {"another version of Congru", "protocol 99"}));
}

TEST(Endpoint, KeepsBeatingWhileItsRoleComputes) {
  const Secret secret = Secret::draw();
  Endpoint scheduler(secret, kRun, {kScheduler});
  scheduler.set_deadlines({2});
  Endpoint busy(secret, kRun, kWorker);
  busy.set_deadlines({2});
  busy.call_scheduler(remote_endpoint("127.0.0.1", scheduler.listen_remotely("127.0.0.1", {}, true)));
  busy.send(kScheduler, Hello{});
  EXPECT_TRUE(await(scheduler));
  EXPECT_FALSE(await(scheduler, 3));
  EXPECT_FALSE(await(busy, 0.05));
}

// How many of this process's sockets have more room for sending than a new Unix socket has.
Index widened_sockets() {
  const auto room = [](int socket) {
    int bytes = 0;
    socklen_t size = sizeof bytes;
    return ::getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, &size) == 0 ? bytes : 0;
  };
  const int fresh = ::socket(AF_UNIX, SOCK_STREAM, 0);
  const int usual = room(fresh);
  ::close(fresh);
  Index count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    count += room(std::stoi(entry.path().filename())) > usual ? 1 : 0;
  return count;
}

TEST(Endpoint, WidensEachEndOfALocalLinkThatCarriesTensors) {
  const Sandbox sandbox;
  const Secret secret = Secret::draw();
  Endpoint server(secret, kRun, kServer);
  server.listen_locally(sandbox / "server");
  Endpoint worker(secret, kRun, kWorker);
  worker.set_link_settings({.deadlines = {30}}, sandbox.path());
  worker.connect({kServer, {sandbox / "server"}});
  const Index before = widened_sockets();

  worker.send(kServer.task, Probe{});
  ASSERT_TRUE(await(server));
  EXPECT_EQ(widened_sockets(), before + 1);
  server.send(kWorker.task, Probe{});
  ASSERT_TRUE(await(worker));
  EXPECT_EQ(widened_sockets(), before + 2);
}

TEST(Endpoint, ALinkForTensorsDoesNotUseBbr) {
  const int connection = ::socket(AF_INET, SOCK_STREAM, 0);
  const bool has_bbr = ::setsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, "bbr", 3) == 0;
  tune_for_tensors(connection);
  std::array<char, 16> name{};
  socklen_t size = name.size();
  ::getsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  ::close(connection);
  if (!has_bbr) GTEST_SKIP() << "this kernel offers no BBR";
  EXPECT_STREQ(name.data(), "reno");
}

TEST(Endpoint, NamesAPortThatIsInUse) {
  Endpoint first(Secret::draw(), kRun, kServer);
  const Index port = first.listen_remotely("127.0.0.1", {}, true);
  Endpoint second(Secret::draw(), kRun, kServer);
  EXPECT_TRUE(mentions(message_of<Error>([&] {
                         second.listen_remotely("127.0.0.1", {port, 1}, true);
                       }),
                       {"port " + std::to_string(port) + " is in use"}));
}

TEST(Addresses, SplitIntoHostAndPort) {
  const auto split = [](std::string_view text) {
    const std::optional<Listen> address = split_port(text);
    return address ? fmt::format("{} {}", address->host, address->port) : "refused";
  };
  EXPECT_EQ(split("node:7000"), "node 7000");
  EXPECT_EQ(split("[fd00::1]:7000"), "fd00::1 7000");
  EXPECT_EQ(split("fd00::1"), "fd00::1 0");
  EXPECT_EQ(split("10.0.0.1"), "10.0.0.1 0");
  for (const char* port_alone : {"7000", ":7000", "*:7000", "0.0.0.0:7000", "[::]:7000"})
    EXPECT_EQ(split(port_alone), " 7000");
  for (const char* wrong : {"", "node:", "node:70000", "node:x", "[::1", "runs/book"})
    EXPECT_EQ(split(wrong), "refused") << wrong;
}

}  // namespace
}  // namespace congru::test
