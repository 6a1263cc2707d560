#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "tests/support/sandbox.h"
#include "worker/data/example_corpus.h"
#include "worker/data/shuffle.h"

namespace congru::test {
namespace {

using Texts = std::vector<std::string>;

class ExampleData : public testing::Test {
 protected:
  // Each example's tokens, with "|" before the target's.
  Texts scanned(ExampleForm form, Split split = Split::kTrain) {
    corpus = scan_examples(form, job, sandbox.path());
    const Examples examples(examples_stem(sandbox.path(), split));
    Texts texts(examples.size());
    for (Index at = 0; at < examples.size(); ++at) {
      const Example example =
          split == Split::kTrain ? posed(form, examples[at], job.train.length) : posed(form, examples[at]);
      for (const TokenId id : example.input) (texts[at] += corpus.lexicon.inputs.token(id)) += ' ';
      texts[at] += '|';
      for (const TokenId id : example.target)
        (texts[at] += ' ') += id == kUnseen ? "?" : corpus.lexicon.classes().token(id);
    }
    return texts;
  }
  std::string refusal(ExampleForm form) {
    return message_of<UsageError>([&] { scanned(form); });
  }
  std::string remarks() const {
    return testing::PrintToString(corpus.remarks.notes) + testing::PrintToString(corpus.remarks.warnings);
  }
  Texts file(const std::string& name, std::string_view bytes) const { return {sandbox.write(name, bytes)}; }

  Sandbox sandbox;
  Job job;
  Corpus corpus;
};

TEST_F(ExampleData, TimesUnderAnUnusualNameAreNotPassedOver) {
  for (const char* table : {"session,item,clicked\ns,b,2024-03-26\ns,a,2024-03-25\n",
                            "session,item,Timestamp (ms)\ns,b,2\ns,a,1\n"}) {
    job.data = {.train = file("train", table)};
    EXPECT_TRUE(mentions(refusal(ExampleForm::kSession),
                         {"train:2:", "may hold the events' times", "data.columns.time"}));
    job.data.columns["time"] = 3;
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"a | b"});
    job.data.columns["time"] = "none";
    EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"b | a"});
  }
  job.data = {.train = file("train", "session,item,price\ns,b,2\ns,a,1\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"b | a"});
}

TEST_F(ExampleData, LabelsThatLookAlikeGetAWarning) {
  for (const std::string other : {"cafe\u0301", "CAF\u00C9", "caf\u00E9.", "\uFF43af\u00E9"}) {
    job.data = {.train = file("train", "text,label\na,caf\u00E9\nb," + other + "\n")};
    scanned(ExampleForm::kLabelledText);
    EXPECT_TRUE(mentions(remarks(), {"are two labels"})) << other;
  }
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
  EXPECT_EQ(scanned(ExampleForm::kLabelledText),
            (Texts{"a b c | z", "a b <eos> | <unk>", "<eos> | z", "b <eos> | Z"}));
  EXPECT_EQ(scanned(ExampleForm::kLabelledText, Split::kTest),
            (Texts{"a b c <unk> <eos> | ?", "b <eos> | z"}));
  EXPECT_TRUE(mentions(remarks(), {"cut 1 text short, to the first 3 tokens", "train:5: the text is empty",
                                   "never saw the label", "new", "are two labels"}));
  const std::string json = corpus.lexicon.to_json(ModelKind::kClassifier);
  EXPECT_TRUE(mentions(json, {"\"labels\": [\n\"z\",\n\"<unk>\",\n\"Z\"\n]"}));
  EXPECT_EQ(Lexicon::load(sandbox.write("vocab.json", json), ModelKind::kClassifier).classes().find("<unk>"),
            1);
}

TEST_F(ExampleData, LabelsThatCannotBeLearntOrScoredAreRefused) {
  job.data = {.train = file("train", "text,label\na,x\nb,x\n")};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {"every text", "\"x\""}));
  job.data = {.train = file("train", "text,label\na,x\nb,y\nc,z\nd,z\n"), .holdout = 0.5};
  EXPECT_TRUE(mentions(refusal(ExampleForm::kLabelledText), {"no label of the valid data", "shuffle"}));
}

TEST_F(ExampleData, SessionsAreOrderedByTimeWhateverTheRowsOrder) {
  job.data.train = file("clean", "session,item\nb,7\nb,007\nb,x y\nb,7\na,1\na,2\nc,2\nc,1\n");
  job.train.length = 2;
  const Texts expected{"007 x y | x y 7", "1 | 2", "2 | 1"};
  EXPECT_EQ(scanned(ExampleForm::kSession), expected);
  const std::string fingerprint = corpus.fingerprint;

  job.data.train = {
      sandbox.write("one",
                    "User_ID;Session ID;ItemId;Timestamp\nu;a;2;13.01.2024 "
                    "10:00\nu;b;7;2.2.2024\nu;a;1;9.1.2024\nu;c;2;9.1.2024\nu;lone;3;1.1.2024\n"),
      sandbox.write(
          "two",
          "sid\titem\ttime\nb\t007\t03/01/2024\nc\t1\t09/01/2024\nb\t7\t02/01/2024\nb\tx y\t01/02/2024\n")};
  EXPECT_EQ(scanned(ExampleForm::kSession), expected);
  EXPECT_EQ(corpus.fingerprint, fingerprint);
  EXPECT_TRUE(
      mentions(remarks(), {"dropped 1 session of one item", "cut 1 session short, to the last 3 items"}));

  job.data.holdout = 0.4;
  EXPECT_EQ(scanned(ExampleForm::kSession, Split::kValid), Texts{"2 | 1"});
}

TEST_F(ExampleData, ADateAndATimeOfDayGoTogether) {
  job.data.train = file("log", "session,item,Time,Date\na,2,00:01,14.01.2024\na,1,11:59 PM,13.01.2024\n");
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"1 | 2"});
}

TEST_F(ExampleData, SessionsThatMakeNoSenseAreRefused) {
  job.data.train = file("log", "session,item\na,1\nb,2\n");
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"no session has two items"}));
  job.data.train.push_back(sandbox.write("timed", "session,item,time\na,1,1\n"));
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"cannot be compared"}));
  job.data.train = file("log", "session,item,date,timeframe\na,1,2024-01-02,1\na,2,2024-01-01,2\n");
  EXPECT_TRUE(mentions(refusal(ExampleForm::kSession), {"log:2:", "data.columns.time"}));
  job.data.columns = {{"time", "date"}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"2 | 1"});
  job.data.columns = {{"time", "none"}};
  EXPECT_EQ(scanned(ExampleForm::kSession), Texts{"1 | 2"});
}

TEST_F(ExampleData, PairsComeFromTwoFilesOrOneTable) {
  const Texts expected{"a b <eos> | x <eos>", "b <eos> | <eos>"};
  job.data = {.train = file("en", "a b\r\n\r\nb\r\n\r\n\r\n"),
              .test = file("en2", "c"),
              .train_targets = file("de", "\uFEFFx\n \n\n"),
              .test_targets = file("de2", "y <unk> x")};
  EXPECT_EQ(scanned(ExampleForm::kPair), expected);
  EXPECT_TRUE(mentions(remarks(), {"dropped 1 line on which both", "de:3: the target is empty"}));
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
