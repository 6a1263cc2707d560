#include <fmt/format.h>

#include "tests/gpu/on_gpus.h"
#include "tests/ops/plain_gru.h"

// The sizes at which a real GPU's blocks compete, and its libraries choose other kernels. Emulated GPUs get
// the smallest sizes that take the same ways through Congru's code.

namespace congru::test {
namespace {

class AtFullSize : public OnGpus {
 protected:
  Index size(Index real, Index emulated) const { return is_emulated(survey) ? emulated : real; }

  void expect_the_cpus_results(Index hidden) {
    const auto gpu = open_gpu(0);
    const Index teams = resident_gru_teams(*gpu, hidden);
    if (teams == 0) GTEST_SKIP() << "this GPU has no clusters for " << hidden << " units";
    gpu->set_fast_path(FastPath::kPersistentKernel, FastPathMode::kOnTrial);
    GruCase spec{{8, hidden}, size(200, 11), size(300, teams + 1)};
    ASSERT_GT(spec.lanes, teams) << "no cluster would take two lanes";
    spec.lengths = Random().ids(spec.lanes, spec.steps);
    for (Index& length : spec.lengths) ++length;
    const PlainGru plain(spec);
    const auto cpu = open_cpu(static_cast<int>(find_cpu().cores));
    const GruResults expected = run_on(*cpu, *cpu->make_gru(spec.shape), plain);
    const auto gru = gpu->make_gru(spec.shape);
    const GruResults actual = run_on(*gpu, *gru, plain);
    for (const auto part : {&GruResults::output, &GruResults::final, &GruResults::input_gradient,
                            &GruResults::initial_gradient})
      EXPECT_TRUE(close(actual.*part, expected.*part, 2e-4));
    for (std::size_t at = 0; at < expected.weight_gradients.size(); ++at)
      EXPECT_TRUE(close(actual.weight_gradients[at], expected.weight_gradients[at], 2e-4)) << at;
    // A race would show as other bits.
    for (Index time = 0; time < size(3, 0); ++time)
      EXPECT_TRUE(run_on(*gpu, *gru, plain).input_gradient.values == actual.input_gradient.values) << time;
  }

  // A language model that cuDNN runs.
  Words wide_job(const char* precision, Index steps) const {
    sandbox.write("wide.txt", sample_text(size(20'000, 40), 1, size(3000, 40)));
    return Words{"--device", "cuda", "--gpus", "0"} +
           set({"data.train=" + (sandbox / "wide.txt").string(), "data.valid=[]", "data.test=[]",
                "train.slices=1", fmt::format("model.hidden={}", size(1024, 513)),
                fmt::format("model.layers={}", size(2, 1)), fmt::format("train.batch={}", size(256, 2)),
                fmt::format("train.length={}", size(64, 3)), fmt::format("train.precision={}", precision),
                fmt::format("train.steps={}", steps)});
  }

  std::vector<const char*> precisions() const {
    if (survey.gpus[0].architecture < 80 || survey.cudnn < 91300) return {"fp32"};
    return {"fp32", "tf32", "bf16"};
  }
};

TEST_F(AtFullSize, ClustersOfSevenBlocksAgreeWithTheCpu) { expect_the_cpus_results(200); }
TEST_F(AtFullSize, ClustersOfEightBlocksAgreeWithTheCpu) { expect_the_cpus_results(256); }
TEST_F(AtFullSize, ClustersOfSixteenBlocksAgreeWithTheCpu) { expect_the_cpus_results(512); }

TEST_F(AtFullSize, AResumedRunHasTheBitsOfAnUnbrokenOne) {
  const std::string job = write_small_job(sandbox);
  for (const char* precision : precisions()) {
    const Path parts = train(job, wide_job(precision, 3));
    ASSERT_TRUE(succeeded(congru(Words{"train", job, "--out", parts} + wide_job(precision, 5))));
    EXPECT_TRUE(read_file(parts / "model.safetensors") ==
                read_file(train(job, wide_job(precision, 5)) / "model.safetensors"))
        << precision;
  }
}

TEST_F(AtFullSize, GraphsGiveTheBitsOfDirectLaunches) {
  const std::string job = write_small_job(sandbox);
  for (const char* precision : precisions()) {
    const Words flags = wide_job(precision, 4);
    EXPECT_TRUE(read_file(train(job, flags) / "model.safetensors") ==
                read_file(train(job, flags + set({"cluster.cuda_graphs=false"})) / "model.safetensors"))
        << precision;
  }
}

}  // namespace
}  // namespace congru::test
