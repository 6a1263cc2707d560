#include <fmt/format.h>

#include <array>

#include "tests/gpu/on_gpus.h"
#include "tests/support/kind_jobs.h"

// Whole runs on whatever GPUs there are, real or emulated.

namespace congru::test {
namespace {

struct Tolerance {
  const char* precision;
  int oldest_architecture;
  int oldest_cudnn;
  double loss;     // Of each step and of the evaluation, as a share of the CPU's.
  double weights;  // The Euclidean distance from the CPU's, after four steps that move them by about 1.
};
constexpr std::array<Tolerance, 3> kTolerances{
    {{"fp32", 0, 0, 1e-4, 1e-3}, {"tf32", 80, 0, 2e-3, 2e-2}, {"bf16", 80, 91300, 2e-2, 1e-1}}};

class KindOnGpus : public OnGpus, public testing::WithParamInterface<std::string> {
 protected:
  static void expect_agreement(const Path& run, const Path& cpu, const Tolerance& tolerance) {
    for (const char* event : {"step", "eval"}) {
      const std::vector<double> expected = series(events(cpu, event), "loss");
      const std::vector<double> actual = series(events(run, event), "loss");
      ASSERT_FALSE(expected.empty());
      ASSERT_EQ(actual.size(), expected.size());
      for (std::size_t at = 0; at < actual.size(); ++at)
        EXPECT_NEAR(actual[at], expected[at], tolerance.loss * expected[at]) << event << " " << at + 1;
    }
    EXPECT_LT(distance(read_tensors(run / "model.safetensors"), read_tensors(cpu / "model.safetensors")),
              tolerance.weights);
  }
};

INSTANTIATE_TEST_SUITE_P(Gpus, KindOnGpus,
                         testing::Values("language", "classifier", "recommender", "translator", "reader"),
                         name_of_case);

TEST_P(KindOnGpus, AgreesWithTheCpuInEveryPrecisionOnOneThreeAndFourGpus) {
  const bool language = GetParam() == "language";
  const std::string job = language ? write_small_job(sandbox) : write_kind_job(sandbox, GetParam());
  sandbox.write(language ? "valid.txt" : "valid.tsv",
                language ? sample_text(9, 2) : sample_table(GetParam(), 3, 2));
  // Odd widths. A translator's encoder has half of the hidden units in each direction.
  const Words common =
      set({"train.optimizer=sgd", "train.rate=1", "train.steps=4", "train.slices=2", "data.test=[]",
           "model.embedding=13", GetParam() == "translator" ? "model.hidden=22" : "model.hidden=21"});
  const Path cpu = train(job, common);
  for (const Tolerance& tolerance : kTolerances) {
    if (survey.gpus[0].architecture < tolerance.oldest_architecture || survey.cudnn < tolerance.oldest_cudnn)
      continue;
    for (const std::size_t gpus : {1, 3, 4}) {
      for (const std::string servers : {"0", "2"}) {
        if (gpus > survey.gpus.size()) continue;
        SCOPED_TRACE(fmt::format("{} on {} GPUs with {} servers", tolerance.precision, gpus, servers));
        const Words flags{"--device", "cuda", "--replicas", std::to_string(gpus), "--servers", servers};
        expect_agreement(
            train(job, common + flags + set({std::string("train.precision=") + tolerance.precision})), cpu,
            tolerance);
      }
    }
  }
}

TEST_P(KindOnGpus, AgreesWithTheCpuWhenParametersAreFrozen) {
  const std::string job =
      GetParam() == "language" ? write_small_job(sandbox) : write_kind_job(sandbox, GetParam());
  const Words keys = set({"train.optimizer=sgd", "train.rate=1", "train.steps=2", "data.test=[]",
                          R"(model.frozen=["embedding", "*gru.weight_hh_l0"])"});
  const Path cpu = train(job, keys + Words{"--device", "cpu"});
  for (const char* servers : {"0", "1"})
    expect_agreement(train(job, keys + Words{"--device", "cuda", "--servers", servers}), cpu, kTolerances[0]);
}

TEST_P(KindOnGpus, HasTheSameBitsWithoutGraphs) {
  const std::string job =
      GetParam() == "language" ? write_small_job(sandbox) : write_kind_job(sandbox, GetParam());
  const Words flags =
      Words{"--device", "cuda", "--gpus", "0"} + set({"train.steps=6", "data.test=[]", "data.valid=[]"});
  EXPECT_TRUE(read_file(train(job, flags) / "model.safetensors") ==
              read_file(train(job, flags + set({"cluster.cuda_graphs=false"})) / "model.safetensors"));
}

TEST_F(OnGpus, HoldsClustersOfEachSize) {
  const auto gpu = open_gpu(0);
  for (const Index blocks : {5, 7, 8, 16}) {
    const Index clusters = resident_gru_teams(*gpu, 32 * blocks);
    fmt::print("{} clusters of {} blocks ({} units) are resident\n", clusters, blocks, 32 * blocks);
    // CUDA promises no cluster of more than 8.
    if (blocks <= 8) {
      EXPECT_EQ(clusters > 0, survey.gpus[0].architecture >= 90) << blocks;
    }
  }
}

// Other frameworks abort on this job, in the sum of a dense and a row-sparse gradient or for want of a
// kernel. At 520 units, the pointer's GRU is cuDNN's on every GPU.
TEST_F(OnGpus, AReaderTrainsWithClippingAndAdadeltaOnSeveralGpusAndServers) {
  const std::string job = write_kind_job(sandbox, "reader");
  const Words keys = set({"train.optimizer=adadelta", "train.rate=1", "train.clip=0.1", "train.steps=3",
                          "train.batch=4", "train.slices=1", "model.hidden=260", "model.layers=1",
                          "model.character_hidden=3", "data.valid=[]", "data.test=[]"});
  const Path cpu = train(job, keys);
  const std::string gpus = std::to_string(std::min<std::size_t>(2, survey.gpus.size()));
  const Path run = train(job, keys + Words{"--device", "cuda", "--replicas", gpus, "--servers", "2"});
  for (const char* field : {"loss", "norm"}) {
    const std::vector<double> expected = series(events(cpu, "step"), field);
    const std::vector<double> actual = series(events(run, "step"), field);
    ASSERT_EQ(actual.size(), 3);
    for (std::size_t at = 0; at < actual.size(); ++at)
      EXPECT_NEAR(actual[at], expected[at], 1e-3 * expected[at]) << field;
  }
  EXPECT_GT(series(events(run, "step"), "norm").front(), 0.1) << "nothing was clipped";
  EXPECT_LT(distance(read_tensors(run / "model.safetensors"), read_tensors(cpu / "model.safetensors")), 1e-3);
}

TEST_F(OnGpus, ABidirectionalModelOfTwoLayersHasTheSameLossOnTheCpuAndInPytorch) {
  const Path given = beside_tests("test-data/expected/classifier");
  ASSERT_TRUE(mentions(read_file(given / "job.toml"), {"layers = 2", "bidirectional = true"}));
  const Path run = train(given / "job.toml", {"--device", "cuda"});
  const double on_gpu = events(run, "eval").back().numbers.at("loss");
  const Ended on_cpu = congru({"eval", run, given / "valid.tsv", "--json", "--device", "cpu"});
  EXPECT_NEAR(parse_record(on_cpu.out).numbers.at("loss"), on_gpu, 1e-5 * on_gpu);
  EXPECT_NEAR(events(given, "eval").back().numbers.at("loss"), on_gpu, 1e-4 * on_gpu);
}

TEST_F(OnGpus, ThreeLayersWithDropoutGiveTheSameBitsFiveTimes) {
  const std::string job = write_small_job(sandbox);
  const auto weights = [&] {
    const Words changes = set({"model.layers=3", "model.dropout=0.4", "train.steps=5", "data.test=[]"});
    return read_file(train(job, Words{"--device", "cuda"} + changes) / "model.safetensors");
  };
  const std::string first = weights();
  for (int time = 2; time <= 5; ++time) EXPECT_TRUE(weights() == first) << time;
}

}  // namespace
}  // namespace congru::test
