#include <benchmark/benchmark.h>

#include <algorithm>
#include <deque>
#include <random>

#include "comm/messages/codec.h"
#include "comm/net/links.h"
#include "scheduler/training/training.h"

// The real scheduler's own time for a step, with its messages encoded and decoded, among simulated tasks.

namespace congru {
namespace {

class Crowd final : public Network {
 public:
  explicit Crowd(const RunSpec& run) : run_(run) {}

  void send(TaskId to, Message message) override {
    if (const auto* spawn = std::get_if<Spawn>(&message)) return answer(spawn->peer.task, Hello{});
    if (std::holds_alternative<Start>(message)) return answer(to, Ready{});
    benchmark::DoNotOptimize(encode({.message = message}));
    if (const auto* compute = std::get_if<Compute>(&message)) begun_.emplace_back(to, compute->slice);
  }

  // Workers finish in any order, within a tenth of a step of each other.
  void run_round(Coordinator& scheduler) {
    std::ranges::shuffle(begun_, random_);
    for (const auto& [worker, slice] : std::exchange(begun_, {})) {
      answer(worker, Computed{slice, {1, 1}});
      if (++computed_ % run_.job.train.slices != 0) continue;
      for (Index server = 0; server < run_.job.cluster.servers; ++server)
        answer(server_id(server), Summed{slice.step});
    }
    now_ += 0.1;
    for (const double gap = 0.01 / static_cast<double>(1 + messages_.size()); !messages_.empty();
         messages_.pop_front()) {
      scheduler.tick(now_ += gap);
      scheduler.receive(messages_.front().from,
                        decode(encode({.message = messages_.front().message})).message);
    }
  }

 private:
  void answer(TaskId from, Message message) { messages_.push_back({from, std::move(message)}); }

  const RunSpec& run_;
  std::vector<std::pair<TaskId, Slice>> begun_;
  std::deque<Incoming> messages_;
  Index computed_ = 0;
  double now_ = 0;
  std::minstd_rand random_;
};

void scheduler_step(benchmark::State& state) {
  const Index workers = state.range(0);
  const Job job{.train = {.batch = workers, .steps = Index{1} << 40, .slices = workers},
                .cluster = {.workers = workers, .servers = workers / 4, .device = DeviceChoice::kCpu}};
  const ModelInfo model_info{{{"table", {1'000'000, 256}, Storage::kRows}}, 1000};
  const Host host{"host"};
  const RunSpec run{.job = job,
                    .model_info = model_info,
                    .plan = place(job, model_info, {host}).plan.value(),
                    .keeps_results = false};
  Crowd crowd(run);
  HostRegistry registry({}, crowd);
  registry.admit(host);
  Observer nobody;
  Coordinator scheduler(run, registry, crowd, nobody);
  Training training(run, scheduler);
  scheduler.tick(0);
  const auto step = [&] {
    for (const Index before = training.steps_done(); training.steps_done() == before;)
      crowd.run_round(scheduler);
  };
  step();
  for ([[maybe_unused]] const auto pass : state) step();
}
BENCHMARK(scheduler_step)->Arg(4)->Arg(64)->Arg(256)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace congru
