#include <csignal>

#include "ops/tensor.h"
#include "server/local_parameters.h"
#include "tests/gpu/emulated.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

class GpuTraining : public OnEmulatedGpus {
 protected:
  GpuTraining() { choose_kind("language"); }

  static void expect_close(const std::vector<double>& actual, const std::vector<double>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t at = 0; at < actual.size(); ++at)
      EXPECT_NEAR(actual[at], expected[at], 1e-4 * expected[at]) << at;
  }
};

TEST_F(GpuTraining, GlobalNormClippingOverAGruRunsOnEveryDevice) {
  job.train.optimizer.kind = OptimizerKind::kSgd;
  job.train.rate = 2;
  const std::vector<double> clipped = figures("cpu", {.device = kCpu});
  EXPECT_GT(clipped.at(1), job.train.clip);
  expect_close(figures("one", {.replicas = 1, .device = kCuda}), clipped);
  expect_close(figures("three", {.replicas = 3, .device = kCuda}), clipped);
  expect_close(figures("servers", {.servers = 2, .replicas = 3, .device = kCuda}), clipped);
  job.train.clip = 0;
  const std::vector<double> unclipped = figures("unclipped", {.replicas = 1, .device = kCuda});
  expect_close(unclipped, figures("unclipped cpu", {.device = kCpu}));
  EXPECT_GT(std::abs(unclipped.at(2) - clipped.at(2)), 1e-3);
}

TEST_F(GpuTraining, TheRatesScheduleAndStalenessFollowTheCpu) {
  job.train.warmup = 5;
  for (const Index staleness : {0, 1}) {
    job.train.staleness = staleness;
    const std::string name = std::to_string(staleness);
    expect_close(figures("gpu" + name, {.replicas = 1, .device = kCuda}),
                 figures("cpu" + name, {.device = kCpu}));
  }
}

TEST_F(GpuTraining, ReplicasAgreeWithTheCpuAndRepeatTheirBitsOnAnyCluster) {
  emulate("gpus=6");
  job.train.steps = 4;
  for (int model = 0; model < 4; ++model) {
    job.model.tied = model % 2 == 1;
    job.model.samples = model / 2 * 7;
    const std::string name = std::to_string(model);
    const Index replicas = 2 + model % 3 % 2;
    const std::vector<double> expected = figures("cpu" + name, {.device = kCpu});
    expect_close(figures("alone" + name, {.replicas = replicas, .device = kCuda}), expected);
    const std::vector<double> served =
        figures("served" + name, {.servers = 1, .replicas = replicas, .device = kCuda});
    expect_close(served, expected);
    EXPECT_EQ(figures("cluster" + name, {.workers = 2, .servers = 2, .replicas = replicas, .device = kCuda}),
              served)
        << name;
  }
}

TEST_F(GpuTraining, ASampledSoftmaxAndAHalvedWireFollowTheCpu) {
  job.train.steps = 4;
  for (const std::string kind : {"recommender", "translator"}) {
    choose_kind(kind);
    job.model.samples = 4;
    expect_close(figures("gpu" + kind, {.servers = 2, .replicas = 3, .device = kCuda, .wire = Wire::kBf16}),
                 figures("cpu" + kind, {.servers = 2, .device = kCpu, .wire = Wire::kBf16}));
  }
}

TEST_F(GpuTraining, SumsOfSlicesInBytesWithHalvedWeightsFollowTheCpu) {
  job.train.steps = 2;
  job.train.slices = 3;
  job.model.samples = 4;
  const auto lossy = [&](const std::string& name, ClusterSpec cluster) {
    cluster.wire = Wire::kInt8;
    cluster.weights_wire = Wire::kBf16;
    return figures(name, cluster);
  };
  const auto expected = lossy("cpu", {.device = kCpu});
  expect_close(lossy("alone", {.replicas = 1, .device = kCuda}), expected);
  expect_close(lossy("servers", {.servers = 2, .replicas = 2, .device = kCuda}), expected);
}

class StreamOrder : public GpuTraining, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Kinds, StreamOrder,
                         testing::Values("language", "classifier", "recommender", "translator", "reader"),
                         name_of_case);

TEST_P(StreamOrder, TwentySeedsGiveTheSameBits) {
  choose_kind(GetParam());
  job.data.valid.clear();
  job.train.steps = 3;
  for (const Index servers : {0, 1}) {
    std::string expected;
    for (int seed = 0; seed < 20; ++seed) {
      emulate(fmt::format("gpus=2 seed={}", seed));
      const std::string name = fmt::format("{} {}", servers, seed);
      figures(name, {.servers = servers, .device = kCuda});
      if (seed == 0) expected = read_file(sandbox / name / "model");
      EXPECT_TRUE(read_file(sandbox / name / "model") == expected) << servers << " servers, seed " << seed;
    }
  }
}

TEST_F(GpuTraining, GpusAloneAreTheWholeSetUp) {
  figures("run", {.gpus = {0, 1, 2, 3}});
  for (int gpu = 0; gpu < 4; ++gpu) EXPECT_GT(emulator::counts(gpu).collectives, 8) << gpu;
}

TEST_F(GpuTraining, AnInvalidDeviceKindOrOrdinalIsRefusedBeforeAnyAllocation) {
  EXPECT_TRUE(mentions(message_of<PlacementError>([&] {
                         figures("run", {.gpus = {0, 6}});
                       }),
                       {"GPU 6", "numbers 0 to 3"}));
  EXPECT_THROW(open_gpu(-1), PlacementError);
  EXPECT_THROW(open_gpu(1000), PlacementError);
  EXPECT_FALSE(emulator::touched(0));
  EXPECT_EQ(congru({"train", write_small_job(sandbox), "--out", sandbox / "run", "--device", "gpu0"}).status,
            2);
  EXPECT_EQ(train({"--gpus", "1000"}).status, 3);
  EXPECT_FALSE(std::filesystem::exists(run_folder));
}

TEST_F(GpuTraining, AFaultAtAnyMomentNamesItsGpuAndHangsNoOther) {
  Index reached_a_step = 0;
  for (int moment = 0; moment < 12; ++moment) {
    const bool crash = moment % 3 != 2;
    emulate(fmt::format("gpus=3 fault={} fault_gpu={} fault_after={}", crash ? "crash" : "no_memory",
                        moment / 4, moment * (crash ? 140 : 15)));
    const Ended ended = train(set({"train.steps=20", "cluster.timeout_seconds=2"}));
    EXPECT_EQ(ended.status, 1) << moment;
    EXPECT_TRUE(
        mentions(ended.err, {fmt::format("cuda:{}", moment / 4), crash ? "injected" : "out of memory"}));
    reached_a_step += events(run_folder, "step").empty() ? 0 : 1;
  }
  EXPECT_GT(reached_a_step, 0);
  EXPECT_LT(reached_a_step, 12);
}

TEST_F(GpuTraining, AFaultInAStepOfOneGpuNamesItToo) {
  emulate("gpus=2 fault=crash fault_after=1500");
  const Ended ended = train(Words{"--gpus", "1"} + set({"train.steps=20"}));
  EXPECT_FALSE(events(run_folder, "step").empty());
  EXPECT_TRUE(mentions(ended.err, {"error: cuda:1: ", "injected"}));
}

TEST_F(GpuTraining, AWorkerWhoseGpuFailsIsReplacedWithTheSameBits) {
  const Words flags =
      Words{"--gpus", "0,1", "--servers", "1"} + set({"train.steps=12", "data.test=[]", "data.valid=[]"});
  ASSERT_TRUE(succeeded(train(flags)));
  const std::string expected = read_file(run_folder / "model.safetensors");
  emulate("gpus=2 fault=crash fault_gpu=1 fault_after=2000");
  const Ended ended = train(flags);
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"cuda:1", "injected"}));
  EXPECT_TRUE(read_file(run_folder / "model.safetensors") == expected);
}

// The GPU applies a step before the scheduler hears of it, so no checkpoint may call that step undone.
TEST_F(GpuTraining, AnInterruptedRunResumesToTheSameBits) {
  const Words job_flags = Words{"train", write_small_job(sandbox), "--device", "cuda", "--gpus", "0"} +
                          set({"train.steps=40", "train.slices=1", "data.test=[]", "data.valid=[]"});
  ASSERT_TRUE(succeeded(congru(job_flags + Words{"--out", sandbox / "whole"})));
  for (const std::size_t steps : {3, 10, 17}) {
    Program program(job_flags + Words{"--out", sandbox / "parts"});
    ASSERT_TRUE(eventually([&] { return events(sandbox / "parts", "step").size() >= steps; }));
    ::kill(program.pid(), SIGINT);
    program.wait();
  }
  ASSERT_TRUE(succeeded(congru(job_flags + Words{"--out", sandbox / "parts"})));
  EXPECT_TRUE(read_file(sandbox / "parts/model.safetensors") ==
              read_file(sandbox / "whole/model.safetensors"));
}

TEST_F(GpuTraining, ARunThatDivergesSaysSoAndSavesNothingOfThatStep) {
  const Ended ended = train(Words{"--gpus", "0"} + set({"train.optimizer=sgd", "train.rate=1e30",
                                                        "train.clip=0", "train.checkpoint_steps=1"}));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.err, {"diverged at step 2"}));
  EXPECT_FALSE(std::filesystem::exists(run_folder / "checkpoints/step-00000002"));
}

constexpr Index kReplicas = 3;
constexpr unsigned kAllSparse = (1U << kReplicas) - 1;

// In a mix, bit r says whether replica r's gradient is row-sparse. It is then r + 1 at each of these ids, and
// otherwise 100 everywhere.
bool is_sparse(unsigned mix, Index rank) { return (mix >> rank & 1U) == 1; }
std::vector<Index> ids_of(Index rank) {
  return std::vector<std::vector<Index>>{{4, 1, 4}, {}, {1, 0}}.at(rank);
}

// One replica's view of the sum, which is dense if any term is.
Grid reduced_sum(unsigned mix, Link& link, ReducedParameters::Board& board) {
  Device& device = link.device();
  const ModelInfo model_info{{{"table", {5, 1}, mix == kAllSparse ? Storage::kRows : Storage::kDense}}};
  const Layout layout(model_info);
  Shard shard(device, layout, layout.every_piece(), {{OptimizerKind::kSgd}});
  LocalParameters local(shard, {}, [](const Slice& /*slice*/, Index /*tokens*/) {});
  ReducedParameters parameters(local, model_info, link, board);
  const std::vector<Index> ids = ids_of(link.rank());
  RowSparse rows(device, 5, 1);
  const Dense values = put(device, Grid(std::ssize(ids), 1, static_cast<double>(link.rank() + 1)));
  device.copy(values.view(), rows.append(ids), Write::kAssign);
  rows.merge();
  if (mix == kAllSparse) {
    parameters.push(0, rows);
    parameters.end_slice();
    Dense sum(device, 5, 1);
    add(sum.view(), shard.row_sum(0));
    return get(sum);
  }
  const bool sparse = is_sparse(mix, link.rank());
  device.copy(put(device, Grid(5, 1, sparse ? 0 : 100)).view(), parameters.gradient(0), Write::kAssign);
  if (sparse) add(parameters.gradient(0), rows);
  parameters.push(0);
  parameters.end_slice();
  return get(device, {shard.dense().sum().data, 5, 1});
}

TEST_F(GpuTraining, DenseAndRowSparseGradientsSumCorrectlyInEveryMix) {
  const std::vector<std::vector<double>> expected{{300, 300, 300, 300, 300}, {200, 201, 200, 200, 202},
                                                  {200, 200, 200, 200, 200}, {100, 101, 100, 100, 102},
                                                  {203, 203, 200, 200, 200}, {103, 104, 100, 100, 102},
                                                  {103, 103, 100, 100, 100}, {3, 4, 0, 0, 2}};
  for (unsigned mix = 0; mix <= kAllSparse; ++mix) {
    ReplicaThreads threads({"a", "b", "c"});
    const std::string group = new_gpu_group();
    ReducedParameters::Board board(kReplicas, {.rows = {nullptr}});
    threads.run([&](Index rank) {
      const auto gpu = open_gpu(rank);
      const auto collective = join_gpu_group(*gpu, {group, rank, kReplicas});
      Link link(rank, *gpu, *collective, threads.rendezvous());
      EXPECT_EQ(reduced_sum(mix, link, board).values, expected[mix]) << "mix " << mix << ", replica " << rank;
    });
  }
}

}  // namespace
}  // namespace congru::test
