#include "ops/devices.h"
#include "tests/support/program.h"

// Against values that tests/pytorch/make_expected*.py made with PyTorch.

namespace congru::test {
namespace {

using JobAndSetting = std::tuple<std::string, std::string>;

class AgreesWithPytorch : public testing::TestWithParam<JobAndSetting> {};

INSTANTIATE_TEST_SUITE_P(
    Jobs, AgreesWithPytorch,
    testing::Combine(testing::Values("adam", "adam_tied_dense", "sgd_characters", "sgd_momentum_dense",
                                     "adagrad_sampled", "adadelta_dropout", "adam_sampled_tied",
                                     "sgd_sampled_dense", "classifier", "classifier_one_way", "recommender",
                                     "recommender_sampled_tied", "translator", "translator_sampled",
                                     "translator_characters"),
                     testing::Values("alone", "cluster", "two_replicas", "three_replicas_one_empty",
                                     "replicas_and_servers", "cuda")),
    [](const auto& tested) { return std::get<0>(tested.param) + "_" + std::get<1>(tested.param); });

TEST_P(AgreesWithPytorch, InEveryStepAndInTheEnd) {
  const auto& [name, setting] = GetParam();
  if (const GpuSurvey survey = find_gpus(); setting == "cuda" && survey.gpus.empty())
    GTEST_SKIP() << survey.why_none;
  const std::map<std::string, Words> flags{
      {"alone", {"--device", "cpu"}},
      {"cluster", {"--device", "cpu", "--workers", "3", "--servers", "2"}},
      {"two_replicas", {"--device", "cpu", "--replicas", "2"}},
      {"three_replicas_one_empty", {"--device", "cpu", "--replicas", "3", "--set", "train.slices=2"}},
      {"replicas_and_servers", {"--device", "cpu", "--replicas", "3", "--workers", "2", "--servers", "2"}},
      {"cuda", {"--device", "cuda"}}};
  const Path given = beside_tests("test-data/expected") / name;
  const Sandbox sandbox;
  const Path run = sandbox / "run";
  ASSERT_TRUE(succeeded(congru(Words{"train", given / "job.toml", "--out", run} + flags.at(setting))));

  std::vector<std::pair<std::string, std::string>> fields{{"step", "loss"}, {"step", "norm"}};
  const Record evaluation = events(given, "eval").at(0);
  for (const auto& figure : evaluation.numbers) fields.emplace_back("eval", figure.first);
  for (const auto& [event, field] : fields) {
    const std::vector<double> expected = series(events(given, event), field);
    const std::vector<double> actual = series(events(run, event), field);
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t at = 0; at < actual.size(); ++at) {
      EXPECT_NEAR(actual[at], expected[at], 1e-4 * expected[at]) << event << " " << field << " " << at + 1;
    }
  }
  const TensorValues expected = read_tensors(given / "final.safetensors");
  EXPECT_LT(distance(read_tensors(run / "model.safetensors"), expected),
            0.001 * distance(read_tensors(given / "start.safetensors"), expected));
}

}  // namespace
}  // namespace congru::test
