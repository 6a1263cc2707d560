#include <algorithm>
#include <numeric>
#include <set>

#include "data/batches/ragged.h"
#include "data/batches/shuffle.h"
#include "data/text/detokenizer.h"
#include "tests/data/example_data.h"

namespace congru::test {
namespace {

TEST_F(ExampleData, ALabelThatIsPlainlySpeltTwiceIsOne) {
  for (const auto& [usual, other] : {std::pair<std::string, std::string>{"caf\u00E9", "Caf\u00E9"},
                                     {"caf\u00E9", "CAF\u00C9"},
                                     {"1", "1.0"},
                                     {"-2,0", "-2"},
                                     {"True", "true"}}) {
    job.data = {
        .train = file("train", fmt::format("text;label\na;{1}\nb;{0}\nc;{0}\nc;{0}\nd;x\n", usual, other)),
        .test = file("test", "text;label\ne;" + other + "\n")};
    EXPECT_EQ(scanned(ExampleForm::kLabelledText).front(), "a <eos> | " + usual);
    EXPECT_EQ(scanned(ExampleForm::kLabelledText, Split::kTest), Texts{"<unk> <eos> | " + usual});
    job.data.accepted.add(Doubt::kSpellings);
    EXPECT_EQ(scanned(ExampleForm::kLabelledText).front(), "a <eos> | " + other);
  }
}

TEST_F(ExampleData, LabelsThatMayBeOneOrTwoAreRefused) {
  const auto is_refused = [&](const std::string& one, const std::string& other) {
    job.data = {.train = file("train", "text;label\na;" + one + "\nb;" + other + "\n")};
    return static_cast<bool>(
        mentions(refusal(ExampleForm::kLabelledText), {"train:3:", "data.accept=spellings"}));
  };
  for (const char* other : {"01", "+1", "1,00", "1e0", "TRUE"}) EXPECT_TRUE(is_refused("1", other)) << other;
  EXPECT_TRUE(is_refused("not spam", "not_spam"));
  EXPECT_TRUE(is_refused("A", "a") && is_refused("AAA", "Aaa") && is_refused("mW", "MW"));
  for (const char* other : {"-1", "1.5", "10", "1-"}) EXPECT_FALSE(is_refused("1", other)) << other;
  EXPECT_FALSE(is_refused("A", "A-"));
  EXPECT_FALSE(is_refused(".", "_"));
}

TEST_F(ExampleData, WhatIsProbablyNoLabelOrNoTextIsRefused) {
  std::string ids = "text,label\n";
  std::string films = "text,label\n";
  for (int row = 0; row < 30; ++row) films += "fine,good\ndull,bad\n";
  for (int row = 0; row < 30; ++row) ids += "a," + std::to_string(row) + "\n";
  for (const auto& [table, finding] :
       {std::pair<std::string, std::string>{ids, "30 texts have 30 labels"},
        {films + "Total,60\n", "train:62: no other row has the label"},
        {"text,label\n,x\n,y\na,x\n", "most texts are empty"},
        {"text,label,notes\na,x,\nb,y,\nslow, but fine,x\n", "train:4: no other row has the label"}}) {
    job.data = {.train = file("train", table)};
    EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {finding, "data.accept="}));
  }
}

TEST_F(ExampleData, ASpreadHoldoutTakesFromEachLabelButNeverItsLastText) {
  std::string table = "text,label\n";
  for (int row = 0; row < 40; ++row) table += row < 30 ? "a,x\n" : "b,y\n";
  job.data = {.train = file("train", table + "c,one\nc,two\nc,three\nc,four\n"),
              .holdout = 0.2,
              .holdout_rows = HoldoutRows::kSpread};
  job.data.accepted.add(Doubt::kOverlap);
  const Texts valid = scanned(ExampleForm::kLabelledText, Split::kValid);
  EXPECT_EQ(std::ranges::count(valid, "a <eos> | x"), 5);
  EXPECT_EQ(std::ranges::count(valid, "b <eos> | y"), 2);
  EXPECT_EQ(valid.size(), 7);
  EXPECT_EQ(corpus.lexicon.classes().size(), 6);
}

TEST_F(ExampleData, ALoneCarriageReturnDoesNotShiftParallelFiles) {
  job.data = {.train = file("en", "a\rb\nc\r\nd\n"), .train_targets = file("de", "x\ny\r\r\nz\rz")};
  EXPECT_EQ(scanned(ExampleForm::kPair),
            (Texts{"a b <eos> | x <eos>", "c <eos> | y <eos>", "d <eos> | z z <eos>"}));
}

TEST_F(ExampleData, TheWordEosInATranslatorsTextEndsNothing) {
  job.data = {.train = file("en", "a <eos>\n"), .train_targets = file("de", "x <eos> y\n")};
  scanned(ExampleForm::kPair);
  const Examples pairs(examples_stem(sandbox.path(), Split::kTrain));
  EXPECT_EQ(std::ranges::count(pairs[0].target, kEndOfLine), 1);
  EXPECT_EQ(detokenize(pairs[0].target.first(3), corpus.lexicon.classes(), TokenKind::kWord), "x <eos> y");
}

TEST_F(ExampleData, EachSideOfATranslatorHasItsOwnTokens) {
  job.data = {.train = file("en", "Hi, you\n"),
              .tokens = TokenKind::kPunctuation,
              .own_target_tokens = TokenKind::kChar,
              .train_targets = file("zh", "你好\n")};
  EXPECT_EQ(scanned(ExampleForm::kPair), Texts{"Hi , you <eos> | 你 好 <eos>"});
}

TEST_F(ExampleData, OnePlainFileForATranslatorIsToldOfTheSecond) {
  job.data = {.train = file("train.en", "a man , a plan\nthe end\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kPair), {"give two files"}));
}

TEST_F(ExampleData, TextsAreCutForTrainingOnlyAndLabelsRankedByCount) {
  job.data = {.train = file("train", "text,label\nA b c d,z\n\"a\nb\",<unk>\n,z\nb,Z\n"),
              .test = file("test", "label\ttext\nnew\ta b c e\nz\tb\n"),
              .lowercase = true};
  job.train.length = 3;
  job.data.accepted.add(Doubt::kSpellings);
  EXPECT_EQ(scanned(ExampleForm::kLabelledText),
            (Texts{"a b c | z", "a b <eos> | <unk>", "<eos> | z", "b <eos> | Z"}));
  EXPECT_EQ(scanned(ExampleForm::kLabelledText, Split::kTest),
            (Texts{"a b c <unk> <eos> | ?", "b <eos> | z"}));
  EXPECT_TRUE(mentions(remarks(), {"cut 1 text short, to the first 3 tokens", "train:5: the text is empty",
                                   "never saw the label", "new"}));
  const std::string json = corpus.lexicon.to_json();
  EXPECT_TRUE(mentions(json, {"\"labels\": [\n\"z\",\n\"<unk>\",\n\"Z\"\n]"}));
  EXPECT_EQ(
      Lexicon::load_vocabularies(sandbox.write("vocab.json", json), job.data.form).classes().find("<unk>"),
      1);
}

TEST_F(ExampleData, LabelsThatCannotBeLearntOrScoredAreRefused) {
  job.data = {.train = file("train", "text,label\na,x\nb,x\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {"every text", "\"x\""}));
  job.data = {.train = file("train", "text,label\na,x\nb,y\nc,z\nd,z\n"),
              .holdout = 0.5,
              .holdout_rows = HoldoutRows::kLast};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {"no label of the valid data", "spread"}));
}

TEST_F(ExampleData, PairsComeFromTwoFilesOrOneTable) {
  const Texts expected{"a b <eos> | x <eos>"};
  job.data = {.train = file("en", "a b\r\n\r\nb\r\n\r\n\r\n"),
              .test = file("en2", "c"),
              .train_targets = file("de", "\uFEFFx\n \n\n"),
              .test_targets = file("de2", "y <unk> x")};
  EXPECT_EQ(scanned(ExampleForm::kPair), expected);
  EXPECT_TRUE(
      mentions(remarks(), {"dropped 1 line on which both", "de:3: the target is empty", "are dropped"}));
  EXPECT_EQ(scanned(ExampleForm::kPair, Split::kTest), Texts{"<unk> <eos> | ? <unk> x <eos>"});
  job.data = {.train = file("table", "Title,Comment\na b,x\nb,\n")};
  EXPECT_EQ(scanned(ExampleForm::kPair), expected);

  job.data = {.train = file("en", "a\nb\nc\n"), .train_targets = file("de", "x\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kPair), {"en has 3 lines", "de has 1", "line 2"}));
  job.data = {.train = file("en", std::string(20'000, 'a')),
              .tokens = TokenKind::kChar,
              .train_targets = file("de", "x\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kPair), {"en:1:", "16,384"}));
}

TEST(Shuffled, IsAPermutationThatEachStreamChanges) {
  for (const Index count : {1, 2, 16, 17, 1000}) {
    std::set<Index> places;
    for (Index place = 0; place < count; ++place) places.insert(shuffled(place, count, 1, 5));
    EXPECT_EQ(std::ssize(places), count);
    EXPECT_EQ(*places.rbegin(), count - 1);
  }
  std::vector<Index> firsts(10);
  for (Index stream = 0; stream < 10'000; ++stream) ++firsts[shuffled(0, 10, 1, stream)];
  for (const Index count : firsts) EXPECT_TRUE(count > 850 && count < 1150) << count;
}

TEST_F(ExampleData, AnEpochHasEachExampleOnceInBatchesOfSimilarLength) {
  constexpr Index kCount = 1003;
  const std::vector<TokenId> ids(20);
  ExampleWriter writer(sandbox / "examples");
  for (Index at = 0; at < kCount; ++at) writer.add({Tokens(ids).first(1 + at % 20), ids});
  writer.finish();
  const Examples examples(sandbox / "examples");
  const auto epoch = [&](Index number, Index seed) {
    Shuffle shuffle(ExampleForm::kPair, {.batch = 4, .seed = seed});
    std::vector<Index> order;
    for (Index step = 1; step <= 251; ++step) {
      const Ids batch = shuffle.batch(examples, number * 251 + step);
      EXPECT_LE(batch.back() % 20 - batch.front() % 20, 2);
      order.insert(order.end(), batch.begin(), batch.end());
    }
    return order;
  };
  std::vector<Index> all(kCount);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(epoch(1, 1), all));
  EXPECT_NE(epoch(1, 1), epoch(0, 1));
  EXPECT_NE(epoch(1, 1), epoch(1, 2));
}

TEST(Ragged, IsNotPaddedPastWhatCudnnTakes) {
  Ragged ragged;
  for (const auto& [length, steps] :
       {std::pair{33, 40}, {57'345, 65'535}, {65'535, 65'535}, {70'000, 70'000}}) {
    const std::vector<Tokens::value_type> tokens(length);
    ragged.assign(1, Padding::kToFewSizes, [&](Index) { return Tokens(tokens); });
    EXPECT_EQ(ragged.steps, steps);
  }
}

TEST(LengthGroups, KeepALongExampleFromPaddingTheShortOnes) {
  const std::vector<TokenId> ids(5000);
  std::vector<Example> examples(300, {Tokens(ids).first(8)});
  examples[7].target = ids;
  const LengthGroups groups(examples);
  ASSERT_EQ(groups.size(), 3);
  EXPECT_EQ(groups[0].front(), 7);
  EXPECT_EQ(groups[1].size(), 256);
  EXPECT_EQ(groups.padded_tokens(), 5000);
}

}  // namespace
}  // namespace congru::test
