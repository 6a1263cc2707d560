#include "models/kind.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/wording.h"
#include "job/keys.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

class JobFile : public testing::Test {
 protected:
  // `more` begins on line 3.
  Job resolve(const std::string& more, const std::vector<std::string>& overrides = {}) const {
    sandbox.write("text.txt", "a");
    Settings settings;
    settings.add_file(sandbox.write("job.toml", "[data]\ntrain = 'text.txt'\n" + more));
    for (const std::string& assignment : overrides) settings.add_override(assignment, "--set " + assignment);
    return resolve_job(settings);
  }
  std::string refusal(const std::string& more, const std::vector<std::string>& overrides = {}) const {
    return message_of<UsageError>([&] { resolve(more, overrides); });
  }

  Sandbox sandbox;
};

TEST_F(JobFile, DefaultsThatFollowOtherKeys) {
  const Job job =
      resolve("", {"cluster.workers=3", "train.optimizer=Adagrad", "model.tied=true", "model.hidden=9"});
  EXPECT_EQ(job.cluster.servers, 1);
  EXPECT_EQ(job.train.slices, 3);
  EXPECT_EQ(job.train.rate, 0.01);
  EXPECT_EQ(job.model.embedding, 9);
  EXPECT_EQ(resolve("", {"cluster.gpus=[1]"}).cluster.device, DeviceChoice::kCuda);
}

TEST_F(JobFile, LaterSettingsOverrideEarlierOnes) {
  const Job job = resolve("[train]\nsteps = 1e3\nbatch = 'wrong'", {"train.batch=4", "train.batch = 5"});
  EXPECT_EQ(job.train.batch, 5);
  EXPECT_EQ(job.train.steps, 1000);
  EXPECT_EQ(resolve("[train]\nsteps = 9", {"train.steps=none"}).train.steps, std::nullopt);
}

TEST_F(JobFile, PatternsAreSortedAndRelativeToTheirFile) {
  for (const char* name : {"a [1]/p-2.txt", "a [1]/p-1.txt", "a [1]/[x].txt"}) sandbox.write(name, "a");
  Settings settings;
  settings.add_file(
      sandbox.write("a [1]/job.toml", "\xEF\xBB\xBF[data]\r\ntrain = ['p-*.txt', '[x].txt']\r\n"));
  const Path folder = std::filesystem::canonical(sandbox / "a [1]");
  EXPECT_EQ(resolve_job(settings).data.train,
            (std::vector<std::string>{folder / "p-1.txt", folder / "p-2.txt", folder / "[x].txt"}));
}

TEST_F(JobFile, ItsTextResolvesToTheSameJobWhateverThePathsHold) {
  const std::string odd = sandbox.write("it's \"odd\" \\ $HOME\n#é.txt", "a");
  const std::string text =
      job_text(resolve("", {"data.valid=" + odd, "train.rate=1e-7", "cluster.gpus=[2,0]"}));
  Settings settings;
  settings.add_text(text, "job.toml", "/");
  EXPECT_EQ(job_text(resolve_job(settings)), text);
  EXPECT_EQ(Path(resolve_job(settings).data.valid.at(0)).filename(), Path(odd).filename());
}

TEST_F(JobFile, AnUnknownKeySuggestsTheNearest) {
  EXPECT_TRUE(mentions(refusal("[model]\nhiden = 3"), {"job.toml:4:", "model.hiden", "mean model.hidden?"}));
  EXPECT_TRUE(mentions(refusal("[model]\nHidden_Size = 3"), {"mean model.hidden?"}));
  EXPECT_TRUE(mentions(refusal("[train]\ndropout = 0.1"), {"mean model.dropout?"}));
  EXPECT_TRUE(mentions(refusal("[training]\nlr = 0.1"), {"mean train.rate?"}));
  EXPECT_TRUE(mentions(refusal("", {"epochs=2"}), {"--set epochs=2:", "mean train.epochs?"}));
}

TEST_F(JobFile, AWrongValueIsRefusedWithItsLineAndWhatWouldDo) {
  EXPECT_TRUE(mentions(refusal("[model]\nhidden = '64'"), {"job.toml:4:", "whole number", "without quotes"}));
  EXPECT_TRUE(mentions(refusal("[model]\nhidden = 0"), {"job.toml:4:", "from 1 to"}));
  EXPECT_TRUE(mentions(refusal("[model]\nlayers = 1.5"), {"job.toml:4:", "whole number"}));
  EXPECT_TRUE(mentions(refusal("[model]\ndropout = 1"), {"job.toml:4:", "to below 1"}));
  EXPECT_TRUE(mentions(refusal("[train]\nrate = nan"), {"job.toml:4:", "a number from"}));
  EXPECT_TRUE(mentions(refusal("[train]\noptimizer = 'rmsprop'"), {"job.toml:4:", "\"adadelta\""}));
  EXPECT_TRUE(mentions(refusal("lowercase = 1"), {"job.toml:3:", "true or false"}));
  EXPECT_TRUE(mentions(refusal("encoding = 'klingon'"), {"job.toml:3:", "latin-1"}));
  EXPECT_TRUE(mentions(refusal("valid = 'gone.txt'"), {"job.toml:3:", "no file gone.txt"}));
  EXPECT_TRUE(mentions(refusal("valid = '.'"), {"job.toml:3:", "is a folder"}));
  EXPECT_TRUE(mentions(refusal("tokens = word"), {"job.toml:3:", "not valid TOML"}));
  EXPECT_TRUE(
      mentions(refusal("[train]\nsmoothing = 0.1", {"model.samples=3"}), {"job.toml:4:", "sampled softmax"}));
  EXPECT_TRUE(mentions(refusal("[train]\nkeep = 'best'"), {"job.toml:4:", "data.holdout"}));
  EXPECT_TRUE(mentions(refusal("columns = { lable = 2 }", {"model.kind=classifier"}),
                       {"job.toml:3:", "data.columns.label?"}));
  EXPECT_TRUE(
      mentions(refusal("columns = { item = 2 }", {"model.kind=classifier"}), {"job.toml:3:", "text, label"}));
  EXPECT_TRUE(mentions(refusal("valid = { source = 'job.toml' }"), {"job.toml:3:", "0 target files"}));
  EXPECT_TRUE(mentions(refusal("valid = { source = 'job.toml', target = 'job.toml' }"),
                       {"job.toml:3:", "only a translator"}));
  EXPECT_TRUE(mentions(refusal("", {"model.kind=translator", "model.bidirectional=true", "model.hidden=7"}),
                       {"model.hidden is 7", "even"}));
  EXPECT_TRUE(
      mentions(refusal("", {"model.kind=classifier", "model.tied=true"}), {"false for a classifier"}));
  EXPECT_TRUE(mentions(refusal("", {"model.kind=recommender", "model.bidirectional=true"}),
                       {"false for a recommender"}));
  EXPECT_TRUE(mentions(refusal("", {"cluster.gpus=[0,0]"}), {"different GPU numbers"}));
  for (const char* ports : {"7100-7000", "7000-", "0", "7000-70000", "many"})
    EXPECT_TRUE(mentions(refusal("", {std::string("cluster.ports=") + ports}), {"a range of ports"}))
        << ports;
}

TEST_F(JobFile, AKeyOfEndlessPartsIsRefusedButDotsInTextAreNot) {
  std::string key = "a";
  while (key.size() < 800'000) key += ".'a,'";
  EXPECT_TRUE(mentions(refusal(key + " = 1"), {"job.toml:3:", "too many parts"}));
  const std::string dots(99, '.');
  EXPECT_TRUE(mentions(refusal("valid = '" + dots + "' # " + dots), {"no file"}));
}

TEST_F(JobFile, DotsInAStringOfSeveralLinesAreText) {
  const std::string dots(17, '.');
  for (const std::string& quotes : {std::string(3, '\''), std::string(3, '"')}) {
    const std::string name = "'\"" + dots + quotes.substr(1);
    const Job job = resolve(
        fmt::format("[model]\nkind = 'classifier'\n[data.columns]\ntext = {0}\n{1}{0}", quotes, name));
    EXPECT_EQ(job.data.columns.at("text").at(0), Column(name));
    EXPECT_TRUE(mentions(refusal(fmt::format("a = {0}\n#{0}\nb{1} = 1", quotes, replaced(dots, '.', ".b"))),
                         {"job.toml:5:", "too many parts"}));
  }
}

TEST_F(JobFile, TooManyKeysAreRefusedBeforeTheyAreParsed) {
  for (const char* line : {"k{}=1\n", "[t{}]\n", "t{}.k=1\n"}) {
    std::string keys;
    for (int key = 0; key < 90'000; ++key) keys += fmt::format(fmt::runtime(line), key);
    EXPECT_TRUE(mentions(refusal(keys), {"job.toml:", "more than 50,000 keys"})) << line;
  }
}

TEST_F(JobFile, ATranslatorsSidesAndSeveralColumnsSurviveBeingWritten) {
  const std::string keys =
      "tokens = { source = 'punctuation', target = 'char' }\ncolumns = { source = ['a', 2] }\n";
  const Job job =
      resolve(keys + "[model]\nkind = 'translator'\nfrozen = ['a*', 'b']", {"data.tokens.target=subword"});
  Settings written;
  written.add_text(job_text(job), "job", "/");
  const Job again = resolve_job(written);
  EXPECT_EQ(again.data.tokens, TokenKind::kPunctuation);
  EXPECT_EQ(again.data.target_tokens(), TokenKind::kSubword);
  EXPECT_EQ(again.data.columns.at("source"), (std::vector<Column>{"a", 2}));
  EXPECT_EQ(again.model.frozen, (std::vector<std::string>{"a*", "b"}));
  EXPECT_TRUE(mentions(refusal("tokens = { source = 'word', target = 'char' }"),
                       {"job.toml:3:", "only a translator"}));
  EXPECT_TRUE(mentions(refusal("tokens = 'subword'\nmax_vocabulary = 100"), {"job.toml:4:", "at least 260"}));
  EXPECT_TRUE(mentions(refusal("columns = { label = [1, 2] }", {"model.kind=classifier"}),
                       {"job.toml:3:", "one column"}));
}

TEST_F(JobFile, KeysThatClashAreRefused) {
  EXPECT_TRUE(
      mentions(refusal("[model]\ntied = true\nhidden = 3\nembedding = 4"), {"job.toml:4:", "equal widths"}));
  EXPECT_TRUE(mentions(refusal("[train]\nbatch = 2\nslices = 3"), {"job.toml:5:", "at most train.batch"}));
  EXPECT_TRUE(mentions(refusal("[model]\nbidirectional = true"), {"job.toml:4:", "language model"}));
}

TEST(JobReference, ExplainsEveryKey) {
  const std::string reference = read_file(beside_tests("test-data/docs/jobs.md"));
  Job job;
  for (const Key& key : keys_of(job)) {
    EXPECT_NE(reference.find("`" + std::string(key.name) + "`"), std::string::npos) << key.name;
  }
}

}  // namespace
}  // namespace congru::test
