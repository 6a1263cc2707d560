#include <atomic>

#include "launch/run/plans.h"
#include "ops/copying_collective.h"
#include "ops/tensor.h"
#include "server/local_parameters.h"
#include "server/starting_weights.h"
#include "tests/cluster/simulation.h"
#include "tests/support/grid.h"
#include "tests/support/guarded_device.h"
#include "tests/support/kind_jobs.h"
#include "worker/kind.h"

// The whole trainer, planned for GPUs and run on guarded devices.

namespace congru::test {
namespace {

struct Rig {
  std::map<Index, DeviceFaults> faults;  // By ordinal.
  std::atomic<Index> opened = 0;
};

class GuardedEquipment final : public Equipment {
 public:
  GuardedEquipment(const Start& start, Rig& rig)
      : gpus_(start.gpus), rig_(rig), board_(std::make_shared<CopyingCollective::Board>(start.replicas)) {}

  std::unique_ptr<Device> open(Index replica) override {
    ++rig_.opened;
    const auto faults = rig_.faults.find(gpus_.at(replica));
    return std::make_unique<GuardedDevice>(faults == rig_.faults.end() ? DeviceFaults{} : faults->second);
  }
  std::unique_ptr<Collective> join(Device& device, Index replica, Rendezvous& rendezvous) override {
    return std::make_unique<CopyingCollective>(device, replica, board_, rendezvous);
  }

 private:
  std::vector<Index> gpus_;
  Rig& rig_;
  std::shared_ptr<CopyingCollective::Board> board_;
};

class GuardedTraining : public testing::Test {
 protected:
  // Resumes what an earlier call left under that name.
  std::vector<double> train(const std::string& name, const ClusterSpec& cluster) {
    job.cluster = cluster;
    const Blueprint blueprint = kind_of(job)->blueprint(job, corpus);
    const Host host{.name = "host", .gpus = {{0}, {1}, {2}, {3}, {4}, {5}}};
    const RunSpec run{job,
                      blueprint,
                      plan_here(job, blueprint, host),
                      sandbox.path(),
                      sandbox / name / "model",
                      {sandbox / name, "", ""}};
    diary = {};
    Simulation(run, diary, 1, [&](const Start& start) -> std::unique_ptr<Equipment> {
      return start.gpus.empty() ? assigned_equipment(start) : std::make_unique<GuardedEquipment>(start, rig);
    }).run_to_the_end();
    return diary.figures();
  }

  static void expect_close(const std::vector<double>& actual, const std::vector<double>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t at = 0; at < actual.size(); ++at)
      EXPECT_NEAR(actual[at], expected[at], 1e-4 * expected[at]) << at;
  }

  static constexpr DeviceChoice kCpu = DeviceChoice::kCpu;
  static constexpr DeviceChoice kCuda = DeviceChoice::kCuda;

  Sandbox sandbox;
  Rig rig;
  Diary diary;
  // Slices of 2 and 3 lanes leave one of three replicas empty, and so does an evaluation of two segments.
  Job job{.data = {.train = {sandbox.write("train", sample_text(100))},
                   .valid = {sandbox.write("valid", sample_text(300, 2))}},
          .model = {.embedding = 9, .hidden = 9, .layers = 2, .dropout = 0.2},
          .train = {.batch = 5, .length = 6, .steps = 8, .rate = 0.02, .clip = 0.1, .slices = 2}};
  Corpus corpus = kind_of(job)->scan(job, sandbox.path());
};

TEST_F(GuardedTraining, GlobalNormClippingOverAGruRunsOnEveryDevice) {
  job.train.optimizer.kind = OptimizerKind::kSgd;
  job.train.rate = 2;
  const std::vector<double> clipped = train("cpu", {.device = kCpu});
  EXPECT_GT(clipped.at(1), job.train.clip);
  EXPECT_EQ(train("one", {.device = kCuda, .replicas = 1}), clipped);
  expect_close(train("three", {.servers = 2, .device = kCuda, .replicas = 3}), clipped);
  job.train.clip = 0;
  EXPECT_NE(train("unclipped", {.device = kCuda, .replicas = 1}), clipped);
}

TEST_F(GuardedTraining, ReplicasAgreeWithOneDeviceAndRepeatTheirBitsOnAnyCluster) {
  for (int model = 0; model < 4; ++model) {
    job.model.tied = model % 2 == 1;
    job.model.samples = model / 2 * 7;
    const std::string name = std::to_string(model);
    const std::vector<double> expected = train("cpu" + name, {.device = kCpu});
    for (const Index replicas : {2, 3}) {
      const std::string run = name + std::to_string(replicas);
      const std::vector<double> alone = train("alone" + run, {.device = kCuda, .replicas = replicas});
      expect_close(alone, expected);
      EXPECT_EQ(train("cluster" + run, {.workers = 2, .servers = 2, .device = kCuda, .replicas = replicas}),
                alone)
          << run;
    }
  }
}

TEST_F(GuardedTraining, EveryKindRunsOnEveryDeviceAndOnReplicas) {
  for (const auto& [kind, name] : {std::pair{ModelKind::kClassifier, "classifier"},
                                   {ModelKind::kRecommender, "recommender"},
                                   {ModelKind::kTranslator, "translator"}}) {
    job.data = {.train = {sandbox.write("train", sample_table(name, 21))},
                .valid = {sandbox.write("valid", sample_table(name, 5, 2))}};
    job.model = {kind, 6, 8, 2, kind != ModelKind::kRecommender, 0.2};
    corpus = kind_of(job)->scan(job, sandbox.path());
    for (const Index samples : {0, 4}) {
      job.model.samples = samples;
      const std::string run = name + std::to_string(samples);
      const std::vector<double> expected = train("cpu" + run, {.device = kCpu});
      EXPECT_EQ(train("one" + run, {.device = kCuda, .replicas = 1}), expected) << run;
      expect_close(train("three" + run, {.workers = 2, .servers = 2, .device = kCuda, .replicas = 3}),
                   expected);
    }
  }
}

TEST_F(GuardedTraining, GpusAloneAreTheWholeSetUp) {
  train("run", {.gpus = {0, 1, 2, 3}});
  EXPECT_EQ(rig.opened, 4);
}

TEST_F(GuardedTraining, AModelTrainedOnOneKindOfDeviceTrainsOnAndPredictsOnAnother) {
  train("whole", {.device = kCpu});
  for (const auto& [steps, device] : {std::pair{3, kCuda}, {5, kCpu}, {8, kCuda}}) {
    job.train.steps = steps;
    train("moved", {.device = device, .replicas = 1});
  }
  EXPECT_TRUE(read_file(sandbox / "moved/model") == read_file(sandbox / "whole/model"));

  const auto continued = [&](Device& device) {
    const Blueprint blueprint = kind_of(job)->blueprint(job, corpus);
    const Layout layout(blueprint);
    Shard shard(device, layout, layout.every_piece(), 0);
    import_weights(shard, sandbox / "moved/model");
    LocalParameters parameters(shard);
    const std::vector<Answer> answers = kind_of(job)
                                            ->answerer({device, job, blueprint}, corpus.lexicon, parameters)
                                            ->answer(std::vector<std::string>{"w1", ""}, {.length = 9});
    return answers.at(0).text + answers.at(1).text;
  };
  GuardedDevice guarded;
  EXPECT_NE(continued(guarded), "");
  EXPECT_EQ(continued(guarded), continued(*open_cpu(1)));
}

TEST_F(GuardedTraining, AnInvalidDeviceKindOrOrdinalIsRefusedBeforeAnyAllocation) {
  EXPECT_TRUE(mentions(message_of<PlacementError>([&] {
                         train("run", {.gpus = {0, 6}});
                       }),
                       {"GPU 6", "numbers 0 to 5"}));
  EXPECT_EQ(rig.opened, 0);
  EXPECT_THROW(open_gpu(-1), PlacementError);
  EXPECT_THROW(open_gpu(1000), PlacementError);
  const std::string file = write_small_job(sandbox);
  EXPECT_EQ(congru({"train", file, "--out", sandbox / "run", "--device", "gpu0"}).status, 2);
  EXPECT_EQ(congru({"train", file, "--out", sandbox / "run", "--device", "cuda", "--gpus", "1000"}).status,
            3);
  EXPECT_FALSE(std::filesystem::exists(sandbox / "run"));
}

TEST_F(GuardedTraining, AGpuThatComputesWronglyIsRefusedAtTheStart) {
  rig.faults[4] = {.skips_products = true};
  EXPECT_TRUE(mentions(message_of<Error>([&] {
                         train("run", {.gpus = {1, 4}});
                       }),
                       {"cuda:4", "check at start"}));
}

TEST_F(GuardedTraining, AFaultAtAnyMomentNamesItsGpuAndHangsNoOther) {
  const std::vector<double> sound = train("sound", {.gpus = {0, 1, 2}});
  Index survived = 0;
  for (Index operation = 0; operation < 1000; operation += 35) {
    // It strikes every new worker again, so only one that comes late lets the run get further.
    rig.faults = {{operation % 3, {.failing_operation = operation}}};
    const std::string error = message_of<Error>([&] {
      EXPECT_EQ(train(std::to_string(operation), {.servers = operation % 2, .gpus = {0, 1, 2}}), sound);
      ++survived;
    });
    EXPECT_TRUE(mentions(error + diary.notes, {"cuda:" + std::to_string(operation % 3), "injected"}))
        << operation;
  }
  EXPECT_GT(survived, 0);
  rig.faults = {{1, {.memory_bytes = 100'000}}};
  EXPECT_TRUE(mentions(message_of<Error>([&] {
                         train("full", {.gpus = {0, 1}});
                       }),
                       {"cuda:1", "out of memory"}));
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
  const Blueprint blueprint{{{"table", {5, 1}, mix == kAllSparse ? Storage::kRows : Storage::kDense}}};
  const Layout layout(blueprint);
  Shard shard(device, layout, layout.every_piece(), 0);
  LocalParameters local(shard, {}, [](const Slice& /*slice*/) {});
  ReducedParameters parameters(local, blueprint, link, board);
  const std::vector<Index> ids = ids_of(link.rank());
  RowSparse rows(device, 5, 1);
  const Dense values = put(device, Grid(std::ssize(ids), 1, static_cast<double>(link.rank() + 1)));
  device.copy(values.view(), rows.append(ids), Write::kAssign);
  rows.merge();
  if (mix == kAllSparse) {
    parameters.push(0, rows);
    Dense sum(device, 5, 1);
    add(sum.view(), shard.row_sum(0));
    return get(sum);
  }
  const bool sparse = is_sparse(mix, link.rank());
  device.copy(put(device, Grid(5, 1, sparse ? 0 : 100)).view(), parameters.gradient(0), Write::kAssign);
  if (sparse) add(parameters.gradient(0), rows);
  parameters.push(0);
  return get(device, local.gradient(0));
}

TEST(SeveralDevices, DenseAndRowSparseGradientsSumCorrectlyInEveryMix) {
  const std::vector<std::vector<double>> expected{{300, 300, 300, 300, 300}, {200, 201, 200, 200, 202},
                                                  {200, 200, 200, 200, 200}, {100, 101, 100, 100, 102},
                                                  {203, 203, 200, 200, 200}, {103, 104, 100, 100, 102},
                                                  {103, 103, 100, 100, 100}, {3, 4, 0, 0, 2}};
  for (unsigned mix = 0; mix <= kAllSparse; ++mix) {
    ReplicaThreads threads({"a", "b", "c"});
    const auto posts = std::make_shared<CopyingCollective::Board>(kReplicas);
    ReducedParameters::Board board(kReplicas, {nullptr});
    threads.run([&](Index rank) {
      GuardedDevice device;
      CopyingCollective collective(device, rank, posts, threads.rendezvous());
      Link link(rank, device, collective, threads.rendezvous());
      EXPECT_EQ(reduced_sum(mix, link, board).values, expected[mix]) << "mix " << mix << ", replica " << rank;
    });
  }
}

TEST_F(GuardedTraining, ALocalStepWaitsForItsDeviceOnce) {
  job.train.slices = 1;
  const Blueprint blueprint = kind_of(job)->blueprint(job, corpus);
  const Layout layout(blueprint);
  GuardedDevice device;
  Shard shard(device, layout, layout.every_piece(), job.train.optimizer.moments());
  LocalParameters parameters(shard, job, [&](const Slice& /*slice*/) { shard.finish_sums(); });
  const auto model = kind_of(job)->model({device, job, blueprint}, sandbox.path(), {});
  for (Index step = 1; step <= 3; ++step) {
    const Index before = device.waits();
    model->begin(parameters, {Split::kTrain, step}, {Split::kTrain, step + 1});
    EXPECT_GT(model->advance(parameters).value().loss, 0);
    shard.apply(job.train.optimizer.rule(step, 0.01, 0.01));
    EXPECT_EQ(device.waits() - before, 1);
  }
}

}  // namespace
}  // namespace congru::test
