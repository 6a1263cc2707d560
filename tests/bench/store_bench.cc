#include <benchmark/benchmark.h>

#include <future>

#include "comm/remote_parameters.h"
#include "comm/sockets.h"
#include "launch/temporary_folder.h"
#include "ops/devices.h"
#include "server/server.h"

// A pull, a push and an SGD update, between a worker and a server on two threads, over ipc://.

namespace congru {
namespace {

constexpr std::chrono::seconds kPatience{10};

// Stands in for the scheduler too: it applies each sum at once.
class SelfApplying final : public Outbox {
 public:
  explicit SelfApplying(Sockets& sockets) : sockets_(sockets) {}

  void send(TaskId to, Message message) override {
    if (to != kScheduler) return sockets_.send(to, std::move(message));
    due = Apply{std::get<Summed>(message).step, 0.1, 1};
  }

  std::optional<Apply> due;

 private:
  Sockets& sockets_;
};

void serve(const Start& start, const std::string& address) {
  Sockets sockets(server_id(0));
  sockets.listen(address);
  SelfApplying outbox(sockets);
  const auto cpu = open_cpu(1);
  const Layout layout(start.blueprint);
  Server server(*cpu, layout, start, 0, outbox);
  while (true) {
    Envelope envelope = sockets.receive(kPatience).value();
    if (std::holds_alternative<Stop>(envelope.message)) return;
    server.receive(envelope.from, std::move(envelope.message));
    if (const auto apply = std::exchange(outbox.due, std::nullopt)) server.receive(kScheduler, *apply);
  }
}

// With `rows` of 0 the parameter is dense.
void pull_and_push(benchmark::State& state, const Shape& shape, Index rows) {
  Start start{.job = {.train = {.optimizer = {OptimizerKind::kSgd}}},
              .blueprint = {{{"weights", shape, rows == 0 ? Storage::kDense : Storage::kRows}}}};
  const Layout layout(start.blueprint);
  start.shard_of_piece.resize(layout.piece_count());
  const TemporaryFolder folder("/tmp");
  const std::string address = "ipc://" + (folder.path() / "server").string();
  auto server = std::async(std::launch::async, serve, start, address);

  Sockets sockets(worker_id(0));
  sockets.connect(server_id(0), address);
  const auto cpu = open_cpu(1);
  RemoteParameters parameters(*cpu, layout, start.shard_of_piece, 1, sockets);
  std::vector<Index> ids(rows);
  for (Index row = 0; row < rows; ++row) ids[row] = row * (shape[0] / rows);
  RowIndex index;
  index.build(ids);
  RowSparse gradient(*cpu, shape[0], shape[1]);
  gradient.append(ids);
  const std::vector<Lookup> lookups(rows == 0 ? 0 : 1, {0, &index});
  if (rows == 0) parameters.gradient(0);

  Index step = 0;
  const auto pull = [&] {
    parameters.pull({.step = ++step}, lookups);
    parameters.receive(server_id(0), sockets.receive(kPatience).value().message);
  };
  pull();
  for ([[maybe_unused]] const auto pass : state) {
    rows == 0 ? parameters.push(0) : parameters.push(0, gradient);
    pull();
  }
  state.SetBytesProcessed(state.iterations() * 2 * (rows == 0 ? shape[0] : rows) * shape[1] * kFloatBytes);
  sockets.send(server_id(0), Stop{});
  server.get();
}
BENCHMARK_CAPTURE(pull_and_push, dense_64_MiB, Shape{4096, 4096}, 0)->UseRealTime();
BENCHMARK_CAPTURE(pull_and_push, rows_4096_of_128, Shape{1'000'000, 128}, 4096)->UseRealTime();

}  // namespace
}  // namespace congru
