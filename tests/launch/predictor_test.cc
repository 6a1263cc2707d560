#include <congru/predictor.h>

#include <atomic>
#include <thread>

#include "ops/devices.h"
#include "tests/support/devices.h"
#include "tests/support/kind_jobs.h"

namespace congru::test {
namespace {

class Predictors : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    if (const GpuSurvey survey = find_gpus(); device == "cuda" && survey.gpus.empty())
      GTEST_SKIP() << survey.why_none;
    ASSERT_TRUE(succeeded(
        congru({"train", kind == "language" ? write_small_job(sandbox) : write_kind_job(sandbox, kind),
                "--out", run})));
    if (kind == "language") options.length = 4;
  }

  std::string kind = std::get<0>(GetParam());
  std::string device = std::get<1>(GetParam());
  Sandbox sandbox;
  Path run = sandbox / "run";
  PredictOptions options;
  std::vector<std::string> lines{"a red w1 003",           "",           "b",
                                 "w2 009 012 c d green e", "blue h 021", "unknown é"};
};

INSTANTIATE_TEST_SUITE_P(
    Kinds, Predictors,
    testing::Combine(testing::Values("language", "classifier", "recommender", "translator"),
                     testing::Values("cpu", "cuda")),
    [](const auto& tested) { return std::get<0>(tested.param) + "_" + std::get<1>(tested.param); });

TEST_P(Predictors, GiveEightThreadsTheAnswersThatOneGets) {
  const Predictor predictor(run, {.device = device});
  EXPECT_EQ(predictor.kind(), kind);
  std::vector<Prediction> expected;
  for (const std::string& line : lines) expected.push_back(predictor.predict(line, options));
  std::filesystem::remove_all(run);

  // An emulated GPU takes milliseconds for each token.
  const std::size_t calls = device == "cuda" && is_emulated(find_gpus()) ? lines.size() : 1000;
  std::atomic<std::size_t> right = 0;
  {
    std::vector<std::jthread> threads;
    for (std::size_t thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread] {
        for (std::size_t call = thread; call < thread + calls; ++call) {
          const std::size_t at = call % lines.size();
          right += predictor.predict(lines[at], options) == expected[at] ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(right, 8 * calls);
}

TEST_P(Predictors, AnswerABatchAsTheCommandDoesAndAsLineByLine) {
  const Predictor predictor(run, {.device = device, .threads = 2});
  std::string input;
  std::string output;
  const std::vector<Prediction> batch = predictor.predict(lines, options);
  for (std::size_t at = 0; at < lines.size(); ++at, ++options.first_line) {
    const Prediction alone = predictor.predict(lines[at], options);
    EXPECT_EQ(alone.text, batch.at(at).text);
    EXPECT_TRUE(kind != "language" || alone == batch[at]);
    input += lines[at] + "\n";
    output += batch[at].text + "\n";
  }
  EXPECT_EQ(
      congru(Words{"predict", run, "--device", device} + (options.length ? Words{"--length", "4"} : Words{}),
             input)
          .out,
      output);
}

TEST_P(Predictors, PassRemarksOnFromTheCallersThread) {
  std::filesystem::remove(run / "model.safetensors");
  std::vector<std::thread::id> threads;
  const auto note_thread = [&](const auto& /*remark*/) { threads.push_back(std::this_thread::get_id()); };
  const Predictor predictor(run, {.device = device, .on_remark = note_thread});
  EXPECT_EQ(threads, std::vector{std::this_thread::get_id()});
}

TEST_P(Predictors, ThrowForBadInputAndGoOn) {
  const Predictor predictor(run, {.device = device});
  const Prediction before = predictor.predict(lines[0], options);
  const auto refusal = [&](std::string_view line, const PredictOptions& given) {
    return message_of<std::runtime_error>([&] { predictor.predict(line, given); });
  };
  EXPECT_TRUE(mentions(refusal("caf\xE9", {}), {"input:1:", "UTF-8"}));
  EXPECT_TRUE(mentions(refusal("a", {.top = 0, .beam = 0}), {"--top"}));
  if (kind != "recommender") {
    EXPECT_TRUE(
        mentions(refusal(std::string(70'000, 'a'), {.first_line = 3}), {"input:3:", "a word is longer"}));
  }
  EXPECT_TRUE(predictor.predict(lines[0], options) == before);
  EXPECT_TRUE(mentions(message_of<std::runtime_error>([&] { Predictor(run, {.gpu = 99}); }), {"GPU"}));
  EXPECT_TRUE(
      mentions(message_of<std::runtime_error>([&] { Predictor{sandbox.path()}; }), {"not a run folder"}));
}

}  // namespace
}  // namespace congru::test
