#include <benchmark/benchmark.h>

#include "models/kind.h"
#include "scheduler/placement/plan.h"

// 1,000 tasks on 256 hosts in 64 racks, under 100 rules.

namespace congru {
namespace {

std::vector<std::string> names(RoleKind role, Index first, Index count) {
  std::vector<std::string> some;
  for (Index rank = first; rank < first + count; ++rank) some.push_back(TaskId{role, rank}.name());
  return some;
}

// The workers take every GPU. The rule in the middle keeps that many servers in different racks.
Job large_job(Index servers_apart) {
  Job job{.model = {.samples = 1024},
          .train = {.batch = 4096, .slices = 512},
          .cluster = {.workers = 512, .servers = 488, .device = DeviceChoice::kCuda}};
  for (Index number = 0; number < 256; ++number) {
    job.hosts.push_back(
        {.name = std::to_string(number),
         .memory_bytes = Index{16} << 30,
         .gpus = {{0}, {1}, {2}, {3}},
         .nvlink = {{0, 1}, {2, 3}},
         .labels = {{"rack", std::to_string(number / 4)}, {"disk", number % 2 == 0 ? "ssd" : "hdd"}}});
  }
  for (Index index = 0; index < 25; ++index) {
    job.rules.push_back({"", names(RoleKind::kWorker, 8 * index, 8), Togetherness::kTogether, "rack"});
    job.rules.push_back(
        {"", {worker_id(8 * index).name(), server_id(100 + index).name()}, Togetherness::kTogether});
    job.rules.push_back({"",
                         names(RoleKind::kServer, 100 + 15 * index, 20),
                         Togetherness::kApart,
                         "host",
                         {},
                         {{"disk", "ssd"}}});
    job.rules.push_back({"",
                         names(RoleKind::kWorker, 200 + 12 * index, 16),
                         Togetherness::kApart,
                         "rack",
                         {},
                         {},
                         index % 2 == 0});
  }
  job.rules[50] = {"", names(RoleKind::kServer, 0, servers_apart), Togetherness::kApart, "rack"};
  return job;
}

void placement(benchmark::State& state) {
  const Job job = large_job(state.range(0));
  const ModelInfo model_info = kind_of(job)->shapes(job, {4'000'000});
  Verdict verdict;
  for ([[maybe_unused]] const auto pass : state) verdict = place(job, model_info, job.hosts);
  const bool refused = verdict.problems.size() == 1 && verdict.problems[0].rules == std::vector<Index>{51};
  if (state.range(0) <= 64 ? !verdict.plan : !refused)
    state.SkipWithError(describe(verdict.problems).c_str());
  state.SetLabel(verdict.plan ? "planned" : "refused");
}
BENCHMARK(placement)->Arg(64)->Arg(65)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace congru
