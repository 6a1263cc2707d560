// A program of its own, since it replaces operator new.

#include <atomic>
#include <cstdlib>
#include <new>

#include "models/kind.h"
#include "ops/cpu/cpu_device.h"
#include "server/local_parameters.h"
#include "server/starting_weights.h"
#include "tests/support/kind_jobs.h"

namespace {

std::atomic<long>& allocations() {
  static std::atomic<long> count = 0;
  return count;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations();
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace congru::test {
namespace {

class CountingCpu final : public cpu::CpuDevice {
 public:
  using CpuDevice::CpuDevice;

  Memory allocate(Index count) override {
    ++allocations();
    return CpuDevice::allocate(count);
  }
};

// Buffers grow with the batches, so separate examples get ten epochs in which to meet their largest.
long allocations_in_steady_steps(const ModelSpec& spec) {
  const Sandbox sandbox;
  const bool is_text = spec.kind.empty();
  Job job{.data = {.train = {sandbox.write(
                       "data", is_text ? sample_text(3000, 1, 500) : sample_table(spec.kind, 32))}},
          .model = spec,
          .train = {.batch = 16, .length = 20, .slices = 2}};
  set_kind(job, kind_of(job)->rules());
  const ModelInfo model_info = kind_of(job)->model_info(job, kind_of(job)->scan(job, sandbox.path()));
  const Layout layout(model_info);
  CountingCpu cpu(2, Duty::kSteady);
  Shard shard(cpu, layout, layout.every_piece(), {job.train.optimizer});
  initialize_weights(shard, 1);
  LocalParameters parameters(shard, job, [](const Slice& /*slice*/, Index /*tokens*/) {});
  const auto model = kind_of(job)->model({cpu, job, model_info}, sandbox.path(), {});

  long before = 0;
  const Index warm_step = is_text ? 4 : 10 * model_info.steps_per_epoch;
  for (Index step = 1; step <= warm_step + 2 * model_info.steps_per_epoch; ++step) {
    if (step == warm_step) before = allocations();
    for (const Index slice : {0, 1}) {
      model->begin(parameters, {Split::kTrain, step, slice}, {Split::kTrain, step + slice, 1 - slice});
      model->advance(parameters);
    }
    shard.finish_sums();
    shard.begin_update({step, 0.01, 0.01});
    shard.finish_update();
  }
  EXPECT_GT(before, 0);
  return allocations() - before;
}

TEST(SteadySteps, AllocateNothingUnderTheFullSoftmax) {
  EXPECT_EQ(allocations_in_steady_steps({.embedding = 24, .hidden = 40, .layers = 2, .dropout = 0.1}), 0);
}

TEST(SteadySteps, AllocateNothingUnderTheSampledSoftmax) {
  EXPECT_EQ(allocations_in_steady_steps({.embedding = 24, .hidden = 24, .layers = 2, .samples = 50}), 0);
  EXPECT_EQ(allocations_in_steady_steps({.embedding = 24, .hidden = 24, .tied = true, .samples = 50}), 0);
}

TEST(SteadySteps, AllocateNothingWithSeparateExamples) {
  for (const char* kind : {"classifier", "recommender", "translator", "reader"})
    EXPECT_EQ(
        allocations_in_steady_steps({.kind = kind, .embedding = 8, .hidden = 8, .layers = 2, .dropout = 0.1}),
        0)
        << kind;
}

}  // namespace
}  // namespace congru::test
