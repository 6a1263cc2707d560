#include <benchmark/benchmark.h>

#include <future>

#include "comm/remote_parameters.h"
#include "comm/station.h"
#include "launch/temporary_folder.h"
#include "ops/devices.h"
#include "server/server.h"

// A pull, a push and an SGD update, between a worker and a server on two threads, over ipc://.

namespace congru {
namespace {

Letter await(Station& station) {
  std::optional<Letter> letter;
  while (!letter) letter = station.receive(std::chrono::milliseconds(50));
  return std::move(*letter);
}

// Stands in for the scheduler too: it applies each sum at once.
class SelfApplying final : public Outbox {
 public:
  explicit SelfApplying(Outbox& network) : network_(network) {}

  void send(TaskId to, Message message) override {
    if (to != kScheduler) return network_.send(to, std::move(message));
    due = Apply{std::get<Summed>(message).step, 0.1, 1};
  }

  std::optional<Apply> due;

 private:
  Outbox& network_;
};

void serve(const Start& start, Station& station) {
  SelfApplying outbox(station);
  const auto cpu = open_cpu(1);
  const Layout layout(start.blueprint);
  Server server(*cpu, layout, start, 0, outbox);
  while (true) {
    Letter letter = await(station);
    if (std::holds_alternative<Stop>(letter.message)) return;
    server.receive(letter.from, std::move(letter.message));
    if (const auto apply = std::exchange(outbox.due, std::nullopt)) server.receive(kScheduler, *apply);
  }
}

// With `rows` of 0 the parameter is dense.
void pull_and_push(benchmark::State& state, const Shape& shape, Index rows) {
  Start start{.job = {.train = {.optimizer = {OptimizerKind::kSgd}}, .cluster = {.servers = 1}},
              .blueprint = {{{"weights", shape, rows == 0 ? Storage::kDense : Storage::kRows}}}};
  const Layout layout(start.blueprint);
  start.shard_of_piece.resize(layout.piece_count());
  const TemporaryFolder folder("/tmp");
  const Contact contact{{server_id(0)}, {folder.path() / "server"}};
  Station of_server(Secret::draw(), 1, contact.peer);
  of_server.listen_locally(contact.address.socket);
  auto server = std::async(std::launch::async, serve, start, std::ref(of_server));

  Station station(Secret::draw(), 1, {worker_id(0)});
  station.set_wiring({}, folder.path());
  station.connect(contact);
  const auto cpu = open_cpu(1);
  RemoteParameters parameters(*cpu, layout, start, station);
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
    while (parameters.state() == PullState::kWaiting)
      parameters.receive(server_id(0), await(station).message);
  };
  pull();
  for ([[maybe_unused]] const auto pass : state) {
    rows == 0 ? parameters.push(0) : parameters.push(0, gradient);
    pull();
  }
  state.SetBytesProcessed(state.iterations() * 2 * (rows == 0 ? shape[0] : rows) * shape[1] * kFloatBytes);
  station.send(server_id(0), Stop{});
  server.get();
}
BENCHMARK_CAPTURE(pull_and_push, dense_64_MiB, Shape{4096, 4096}, 0)->UseRealTime();
BENCHMARK_CAPTURE(pull_and_push, rows_4096_of_128, Shape{1'000'000, 128}, 4096)->UseRealTime();

}  // namespace
}  // namespace congru
