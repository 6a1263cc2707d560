#include "base/error.h"
#include "comm/client/remote_parameters.h"
#include "comm/messages/codec.h"
#include "ops/devices.h"
#include "scheduler/training/training.h"
#include "server/server.h"
#include "tests/fuzz/framing.h"
#include "tests/fuzz/small_store.h"

// A stream of messages goes through the codec, and then to a server, a worker's client and a scheduler.

namespace congru::test {
namespace {

struct Nowhere final : Network {
  void send(TaskId /*to*/, Message /*message*/) override {}
};

void read_messages(std::string_view input) {
  Start start = small_start();
  start.job.train.staleness = std::ssize(input) % 2;
  start.job.cluster.wire = static_cast<Wire>(input.size() % 3);
  const Layout layout(start.model_info);
  const auto cpu = open_cpu(1);
  Nowhere network;
  Server server(*cpu, layout, start, 0, network);
  RemoteParameters client(*cpu, layout, start, network);
  client.pull({}, {});

  // It never reaches a checkpoint.
  start.model_info.steps_per_epoch = 1'000'000;
  const RunSpec run{start.job, start.model_info, place(start.job, start.model_info, {{"a"}}).plan.value()};
  HostRegistry registry({}, network);
  registry.admit({"a"});
  Observer observer;
  Coordinator scheduler(run, registry, network, observer);
  Training training(run, scheduler);
  scheduler.tick(0);
  for (const Message& message : {Message(Hello{}), Message(Ready{})}) {
    for (const TaskId task : tasks_of(start.job.cluster)) scheduler.receive(task, message);
  }

  while (!input.empty()) {
    const Envelope envelope = decode(take_frames(input));
    const TaskId from = envelope.from.task;
    if (!std::holds_alternative<Save>(envelope.message)) server.receive(from, envelope.message);
    client.receive(from, envelope.message);
    scheduler.receive(from, envelope.message);
  }
}

}  // namespace
}  // namespace congru::test

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    congru::test::read_messages({data, size});
  } catch (const congru::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
