#include <algorithm>
#include <regex>
#include <sstream>

#include "tests/support/program.h"

// The folders beside this file were written by earlier versions, and never change. A new format gets a new
// one. Each run has ended in the middle of an epoch, on two servers, and `expected.txt` has what it predicted
// then. `unbroken/` has the metrics of the same job, run four steps further. `store/` is a save of the store,
// and `program/` the example as it was released; tests/store/ uses both.

namespace congru::test {
namespace {

class StoredRun : public testing::TestWithParam<std::string> {
 protected:
  StoredRun() {
    std::filesystem::copy(beside_tests("test-data/formats") / GetParam(), sandbox.path(),
                          std::filesystem::copy_options::recursive);
  }
  Ended resume() const {
    return congru(Words{"train", sandbox / "job.toml", "--out", run} + set({"train.steps=14"}));
  }
  Ended predict() const {
    const Words flags = GetParam().ends_with("translator") ? Words{"--beam", "3"} : Words{"--top", "9"};
    return congru(Words{"predict", run, sandbox / "input.txt"} + flags);
  }
  // A probability's last digit depends on the processor.
  void expect_as_stored(const std::string& output) const {
    std::istringstream found(output);
    std::istringstream stored(read_file(sandbox / "expected.txt"));
    EXPECT_EQ(std::ranges::count(output, '\n'), std::ranges::count(stored.str(), '\n'));
    std::string word;
    for (std::string expected; stored >> expected;) {
      ASSERT_TRUE(found >> word) << output;
      if (expected.starts_with("0.")) {
        EXPECT_NEAR(std::stod(word), std::stod(expected), 1e-5);
      } else {
        EXPECT_EQ(word, expected);
      }
    }
    EXPECT_FALSE(found >> word) << output;
  }
  void raise_format(const Path& path, const std::string& field) const {
    std::string bytes = read_file(path);
    bytes.at(bytes.find(field) + field.size()) = '9';
    sandbox.write(path, bytes);
  }

  Sandbox sandbox;
  Path run = sandbox / "run";
};

INSTANTIATE_TEST_SUITE_P(Formats, StoredRun,
                         testing::Values("1/language", "1/classifier", "1/recommender", "1/translator",
                                         "2/classifier", "2/recommender", "2/translator", "3/classifier",
                                         "3/recommender"));

TEST_P(StoredRun, PredictsAsItDidFromItsModelAndFromItsCheckpoint) {
  expect_as_stored(predict().out);
  std::filesystem::remove(run / "model.safetensors");
  expect_as_stored(predict().out);
}

TEST_P(StoredRun, ResumesWithTheLossesThatItWouldHaveHad) {
  const Ended ended = resume();
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"after step 10"}));
  const std::vector<double> losses = series(events(run, "step"), "loss");
  const std::vector<double> expected = series(events(sandbox / "unbroken", "step"), "loss");
  ASSERT_EQ(losses.size(), 14);
  for (std::size_t step = 0; step < losses.size(); ++step)
    EXPECT_NEAR(losses[step], expected.at(step), 1e-4) << step + 1;
}

TEST_P(StoredRun, ResumesFromItsDataFileWithWhatItBeganWith) {
  Path data;
  for (const auto& file : std::filesystem::directory_iterator(sandbox.path())) {
    if (file.path().stem() == "train") data = file;
  }
  const Ended ended = congru(Words{"train", data, "--out", run} + set({"train.steps=11"}));
  EXPECT_TRUE(succeeded(ended) && mentions(ended.err, {"after step 10"})) << ended.err;
}

TEST(StoredRecommender, ShowsNoScoreThatItsBestEvaluationLacks) {
  const Sandbox sandbox;
  std::filesystem::copy(beside_tests("test-data/formats/1/recommender"), sandbox.path(),
                        std::filesystem::copy_options::recursive);
  const Ended ended =
      congru(Words{"train", sandbox / "job.toml", "--out", sandbox / "run"} + set({"train.steps=14"}));
  EXPECT_TRUE(mentions(ended.out, {"mrr_at_20"}));
  EXPECT_FALSE(mentions(ended.out, {"ndcg_at_20 0.0000"}));
}

TEST(StoredLanguageModel, OfFormat1StillReadsJsonLinesAsPlainText) {
  const Sandbox sandbox;
  std::filesystem::copy(beside_tests("test-data/formats/1/language"), sandbox.path(),
                        std::filesystem::copy_options::recursive);
  std::filesystem::rename(sandbox / "train.txt", sandbox / "train.jsonl");
  for (const char* file : {"job.toml", "run/job.toml", "run/run.json"})
    sandbox.write(file,
                  std::regex_replace(read_file(sandbox / file), std::regex("train\\.txt"), "train.jsonl"));
  EXPECT_TRUE(succeeded(congru({"eval", sandbox / "run", sandbox / "train.jsonl"})));
  for (const char* steps : {"train.steps=11", "train.steps=12"})
    EXPECT_TRUE(
        succeeded(congru(Words{"train", sandbox / "job.toml", "--out", sandbox / "run"} + set({steps}))));
}

TEST_P(StoredRun, InALaterFormatIsRefusedByName) {
  const auto expect_refusal = [](const Ended& ended, const std::string& file) {
    EXPECT_EQ(ended.status, 2);
    EXPECT_TRUE(mentions(ended.err, {file + " has format 9", "newer congru"}));
  };
  raise_format(run / "model.safetensors", R"("congru_format":")");
  expect_refusal(predict(), "model.safetensors");
  raise_format(run / "checkpoints/step-00000010/manifest.json", R"("format": )");
  expect_refusal(resume(), "manifest.json");
  raise_format(run / "run.json", R"("format": )");
  expect_refusal(resume(), "run.json");
}

}  // namespace
}  // namespace congru::test
