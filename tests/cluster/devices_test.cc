#include "ops/devices.h"
#include "tests/support/devices.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

// Whole runs on a device, held against the CPU. With "cpu" they check these tests themselves, through other
// slices, whose sums round differently.
class AcrossDevices : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const GpuSurvey survey = find_gpus(); GetParam() == "cuda" && survey.gpus.empty()) {
      GTEST_SKIP() << survey.why_none;
    }
  }

  std::vector<double> losses(const std::string& run, const std::string& device,
                             const Words& more = {}) const {
    EXPECT_TRUE(succeeded(congru(Words{"train", job, "--out", sandbox / run, "--device", device} + more)));
    return series(events(sandbox / run, "step"), "loss");
  }

  static void expect_close(const std::vector<double>& actual, const std::vector<double>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t at = 0; at < actual.size(); ++at)
      EXPECT_NEAR(actual[at], expected[at], 1e-3) << "step " << at + 1;
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
};

INSTANTIATE_TEST_SUITE_P(Training, AcrossDevices, testing::Values("cpu", "cuda"), name_of_case);

TEST_P(AcrossDevices, LossesFollowTheCpus) {
  for (const std::string change : {"model.dropout=0", "model.tied=true", "model.samples=11"}) {
    expect_close(losses("device " + change, GetParam(), set({change, "train.slices=2"})),
                 losses("cpu " + change, "cpu", set({change})));
  }
}

TEST_P(AcrossDevices, AWorkerTrainsThroughServers) {
  // Some of these replicas have no share of an evaluation.
  const Words replicas = GetParam() == "cpu" ? Words{"--replicas", "4"} : Words{};
  expect_close(losses("device", GetParam(), Words{"--servers", "2"} + replicas + set({"model.samples=11"})),
               losses("cpu", "cpu", set({"model.samples=11"})));
}

TEST_P(AcrossDevices, AResumedRunRepeatsTheBits) {
  losses("halves", GetParam(), set({"train.steps=9"}));
  EXPECT_EQ(losses("halves", GetParam()), losses("whole", GetParam()));
  EXPECT_TRUE(read_file(sandbox / "halves/model.safetensors") ==
              read_file(sandbox / "whole/model.safetensors"));
}

TEST_P(AcrossDevices, ACheckpointMovesToTheCpuAndBack) {
  losses("moved", GetParam(), set({"train.steps=8"}));
  losses("moved", "cpu", set({"train.steps=16"}));
  expect_close(losses("moved", GetParam()), losses("cpu", "cpu"));
}

TEST_P(AcrossDevices, AModelFromTheCpuEvaluatesAndPredicts) {
  losses("cpu", "cpu");
  const Ended scored =
      congru({"eval", sandbox / "cpu", sandbox / "test.txt", "--json", "--device", GetParam()});
  EXPECT_NEAR(parse_record(scored.out).numbers.at("loss"),
              events(sandbox / "cpu", "eval").back().numbers.at("loss"), 1e-4);
  const auto continued = [&](const std::string& device) {
    return congru({"predict", sandbox / "cpu", "--length", "3", "--device", device}, "w1\nw2 w15\n\n").out;
  };
  EXPECT_GT(continued("cpu").size(), 3);
  EXPECT_EQ(continued(GetParam()), continued("cpu"));
}

}  // namespace
}  // namespace congru::test
