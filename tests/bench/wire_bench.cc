#include <benchmark/benchmark.h>

#include <thread>

#include "comm/net/endpoint.h"
#include "comm/net/frames.h"

// Over TCP on loopback, with both ends in this process. So the processor time is that of both.

namespace congru {
namespace {

constexpr Index kPieceBytes = Layout::kDensePieceFloats * kFloatBytes;

// The yardstick for the store: 64 MiB there and back through bare ZeroMQ, without a copy at either end.
void zeromq_echo(benchmark::State& state) {
  constexpr Index kBytes = 64 << 20;
  zmq::context_t near;
  zmq::context_t far;
  zmq::socket_t caller(near, zmq::socket_type::dealer);
  zmq::socket_t listener(far, zmq::socket_type::router);
  listener.bind("tcp://127.0.0.1:*");
  caller.connect(listener.get(zmq::sockopt::last_endpoint));
  const std::jthread echo([&] {
    for (bool more = true; more;) {
      MessageParts parts(2);
      for (zmq::message_t& part : parts) more = listener.recv(part).value() > 0;
      if (more) send_parts(listener, parts);
    }
  });
  std::vector<char> bytes(kBytes, 1);
  for ([[maybe_unused]] const auto pass : state) {
    for (Index first = 0; first < kBytes; first += kPieceBytes)
      caller.send(zmq::message_t(&bytes[first], kPieceBytes, [](void* /*data*/, void* /*hint*/) {}),
                  zmq::send_flags::none);
    zmq::message_t answer;
    for (Index back = 0; back < kBytes;) back += static_cast<Index>(caller.recv(answer).value());
  }
  caller.send(zmq::message_t(), zmq::send_flags::none);
  state.SetBytesProcessed(state.iterations() * 2 * kBytes);
}
BENCHMARK(zeromq_echo)->UseRealTime()->MeasureProcessCPUTime()->Unit(benchmark::kMillisecond);

Incoming await(Endpoint& network) {
  std::optional<Incoming> incoming;
  while (!incoming) incoming = network.receive(std::chrono::milliseconds(50));
  return std::move(*incoming);
}

// One message of that many bytes there and back, through Congru's links. The second argument encrypts.
void link_round_trip(benchmark::State& state) {
  const Secret secret = Secret::draw();
  const bool encrypt = state.range(1) != 0;
  Endpoint server(secret, 1, {server_id(0)});
  const Index port = server.listen_remotely("127.0.0.1", {}, encrypt);
  const std::jthread echo([&] {
    for (Incoming incoming = await(server); !std::holds_alternative<Stop>(incoming.message);
         incoming = await(server))
      server.send(incoming.from, std::move(incoming.message));
  });
  Endpoint worker(secret, 1, {worker_id(0)});
  worker.set_link_settings({.encrypt = encrypt}, "/another host");
  worker.connect({{server_id(0)}, {.hosts = {"127.0.0.1"}, .port = port}});
  const auto bytes = std::make_shared<std::vector<std::byte>>(state.range(0));
  for ([[maybe_unused]] const auto pass : state) {
    worker.send(server_id(0), Push{.parts = {PieceValues{0, {bytes, *bytes}}}});
    await(worker);
  }
  worker.send(server_id(0), Stop{});
}
BENCHMARK(link_round_trip)
    ->ArgsProduct({{4, kPieceBytes}, {0, 1}})
    ->UseRealTime()
    ->MeasureProcessCPUTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace congru
