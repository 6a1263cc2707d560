#include "data/holdout.h"

#include <random>
#include <set>

#include "data/text_corpus.h"
#include "tests/data/example_data.h"

namespace congru::test {
namespace {

TEST(Holdout, TakesRepeatsTogetherAndNoMoreThanIsWanted) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<HoldoutKey> keys(200 + random() % 800);
    const std::size_t different = keys.size() / (1 + seed % 4) * (seed % 8 == 0 ? 1000 : 1);
    for (HoldoutKey& key : keys) key = random() % different;
    const Index wanted = std::ssize(keys) / 10;
    for (const HoldoutRows rows : {HoldoutRows::kLast, HoldoutRows::kSpread}) {
      const std::vector<bool> held = choose_held_out(keys, wanted, rows);
      std::map<HoldoutKey, bool> fates;
      for (std::size_t at = 0; at < keys.size(); ++at)
        ASSERT_EQ(fates.emplace(keys[at], held[at]).first->second, held[at]) << "seed " << seed;
      EXPECT_LE(std::ranges::count(held, true), wanted) << "seed " << seed;
      EXPECT_GE(std::ranges::count(held, true), wanted * 3 / 4) << "seed " << seed;
    }
  }
}

TEST_F(ExampleData, NoHeldOutTextIsTrainedOnHoweverItIsWritten) {
  std::string table = "text,label\n";
  for (int row = 0; row < 300; ++row)
    table +=
        fmt::format("{} {},{}\n", row < 100 ? "Text" : "text ", row % 100, row % 2 == 0 ? "even" : "odd");
  job.data = {.train = file("table", table), .holdout = 0.2, .lowercase = true};
  const auto shared = [&] {
    const Texts train = scanned(ExampleForm::kLabelledText);
    const Texts valid = scanned(ExampleForm::kLabelledText, Split::kValid);
    EXPECT_EQ(valid.size(), 60);
    return std::ranges::count_if(
        valid, [&](const std::string& text) { return std::ranges::count(train, text) > 0; });
  };
  EXPECT_EQ(shared(), 0);
  job.data.accepted.add(Doubt::kOverlap);
  job.data.holdout_rows = HoldoutRows::kLast;
  EXPECT_EQ(shared(), 60);
}

TEST_F(ExampleData, AValidFileThatTrainingMostlyHasTooIsRefused) {
  const auto table = [&](const std::string& name, int first) {
    std::string rows = "text,label\n";
    for (int row = first; row < first + 200; ++row) rows += fmt::format("a text {},{}\n", row, row % 2);
    return file(name, rows);
  };
  job.data = {.train = table("train", 0), .valid = table("valid", 50)};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {"150 of its 200 texts", "data.accept=overlap"}));
  job.data.valid = table("valid", 197);
  scanned(ExampleForm::kLabelledText);
  EXPECT_TRUE(mentions(remarks(), {"valid: the training data has 3 of its 200 texts too"}));
}

TEST_F(ExampleData, SubwordsAreNotLearntFromWhatIsHeldOut) {
  std::string pairs = "source\ttarget\n";
  std::string lines;
  for (int row = 0; row < 100; ++row) {
    const std::string text = fmt::format("{} {}", row < 90 ? "abc abc" : "zyx zyx", row);
    pairs += fmt::format("{0}\t{0}\n", text);
    lines += text + "\n";
  }
  const auto expect_unlearnt = [](const Vocabulary& pieces) {
    EXPECT_NE(pieces.find("▁abc"), kUnknown);
    EXPECT_EQ(pieces.find("z"), kUnknown);
  };
  job.data = {.train = file("text", lines),
              .holdout = 0.1,
              .tokens = TokenKind::kSubword,
              .holdout_rows = HoldoutRows::kLast};
  job.data.accepted.add(Doubt::kUnknown);
  expect_unlearnt(scan_text(job, sandbox.path()).lexicon.inputs);
  job.data.train = file("pairs", pairs);
  scanned(ExampleForm::kPair);
  expect_unlearnt(corpus.lexicon.inputs);
  expect_unlearnt(corpus.lexicon.classes());
}

TEST_F(ExampleData, AHeldOutLineOfTextIsNotTrainedOnUnlessItIsShort) {
  std::string text;
  for (int line = 0; line < 100; ++line) text += fmt::format("a b c d e f g h w{}\nshort\n", line % 50);
  job.data = {.train = file("text", text), .holdout = 0.06};
  corpus = scan_text(job, sandbox.path());
  // Four long lines, twice each, and four short ones.
  EXPECT_EQ(corpus[Split::kValid].size, 8 * 10 + 4 * 2);
  EXPECT_EQ(corpus[Split::kTrain].size, 92 * 10 + 96 * 2);
  EXPECT_EQ(corpus.lexicon.inputs.find("w46"), kUnknown);
  EXPECT_NE(corpus.lexicon.inputs.find("w45"), kUnknown);
}

}  // namespace
}  // namespace congru::test
