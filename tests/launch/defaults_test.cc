#include <fmt/format.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <regex>

#include "models/kind.h"
#include "scheduler/training/schedule.h"
#include "tests/support/kind_jobs.h"
#include "tests/support/program.h"

// What a job does when its author says little.

namespace congru::test {
namespace {

class Defaults : public testing::Test {
 protected:
  Ended train(const Words& words, const std::string& run) const {
    return congru(Words{"train", "--out", sandbox / run, "--threads", "1"} + words);
  }
  std::string model(const std::string& run) const { return read_file(sandbox / run / "model.safetensors"); }

  Sandbox sandbox;
};

TEST_F(Defaults, AJobFileAndADataFileChooseAlike) {
  for (const std::string kind : {"language", "classifier", "recommender", "translator", "reader"}) {
    const std::string name = kind == "language" ? "data.txt" : "data.tsv";
    const std::string data =
        sandbox.write(name, kind == "language" ? sample_text(300) : sample_table(kind, 240));
    const std::string shortest =
        sandbox.write("job.toml", fmt::format("data.train = '{}'\nmodel.kind = '{}'", name, kind));
    const std::string written = sandbox.write("init.toml", congru({"init", data, "--kind", kind}).out);
    const Words briefly = set({"train.steps=2"});
    ASSERT_TRUE(succeeded(train(Words{data, "--kind", kind} + briefly, kind)));
    for (const std::string& job : {shortest, written}) {
      std::filesystem::remove_all(sandbox / "run");
      ASSERT_TRUE(succeeded(train(Words{job} + briefly, "run")));
      EXPECT_TRUE(read_tensors(sandbox / "run/model.safetensors") ==
                  read_tensors(sandbox / kind / "model.safetensors"))
          << kind << job;
    }
  }
}

TEST_F(Defaults, ATableIsNeverTakenForRunningText) {
  const std::string labelled = sandbox.write("a.csv", "text,label\nfine,good\ndull,bad\n");
  EXPECT_TRUE(mentions(congru({"init", labelled}).out, {R"(kind = "classifier")"}));
  EXPECT_TRUE(
      mentions(congru({"init", labelled, "--kind", "language"}).out, {R"(columns = { text = "text" })"}));
  EXPECT_TRUE(mentions(congru({"init", sandbox.write("b.csv", "text,stars\nfine,5\n")}).err, {"add --kind"}));
  EXPECT_TRUE(mentions(congru({"init", sandbox.write("c.jsonl", R"({"text": "a", "label": "x"})")}).err,
                       {"add --kind"}));
  const Words odd{"init", sandbox.write("d.csv", "a,b\nc,d\n"), "--kind", "language"};
  EXPECT_TRUE(mentions(congru(odd).err, {"data.columns.text=none"}));
  EXPECT_TRUE(succeeded(congru(odd + set({"data.columns.text=none"}))));
}

TEST_F(Defaults, AFirstPairIsNotTakenForAHeader) {
  const Words init = Words{"init", sandbox.write("a.tsv", "cat\tchat\nquestion\tanswer\ndog\tchien\n"),
                           "--kind", "translator"} +
                     set({"data.columns.source=1", "data.columns.target=2"});
  EXPECT_TRUE(mentions(congru(init).err, {"a.tsv:1:", "data.header=false"}));
  EXPECT_TRUE(mentions(congru(init + set({"data.header=false"})).out, {"3 pairs"}));
}

TEST_F(Defaults, MoreEpochsTrainAtTheFullRate) {
  const std::string job =
      sandbox.write("job.toml", congru(Words{"init", sandbox.write("a.tsv", sample_table("classifier", 8))} +
                                       set({"train.epochs=6", "train.batch=8"}))
                                    .out);
  ASSERT_TRUE(succeeded(train({job}, "run")));
  ASSERT_TRUE(succeeded(train(Words{job} + set({"train.epochs=11"}), "run")));
  Settings settings;
  settings.add_file(sandbox / "run/job.toml");
  const Schedule schedule(resolve_job(settings).train, {.steps_per_epoch = 1});
  std::vector<double> shares;
  for (Index step = 1; step <= schedule.last_step(); ++step)
    shares.push_back(schedule.rate(1) / schedule.rate(step));
  EXPECT_EQ(shares, (std::vector<double>{1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 8}));

  const Words by_number = Words{job} + set({"train.decay_after=3"});
  ASSERT_TRUE(succeeded(train(by_number, "old")));
  EXPECT_TRUE(mentions(train(by_number + set({"train.epochs=30"}), "old").err,
                       {"would learn nothing", "decay_after=-3"}));
}

TEST_F(Defaults, AJobFileThatStartsFromARunKeepsItsLabels) {
  std::string rows = "text,label\n";
  for (int row = 0; row < 40; ++row) rows += "fine film,good\ndull film,bad\n";
  const std::string earlier = sandbox.write("old.csv", rows);
  ASSERT_TRUE(succeeded(train({earlier}, "old")));
  sandbox.write("new.csv", std::regex_replace(rows, std::regex("(fine|dull) film,\\w+"), "odd film,odd"));
  const std::string job = sandbox.write("job.toml", "data.train = 'new.csv'\nmodel.from = 'old'");
  ASSERT_TRUE(succeeded(train({job}, "new")));
  EXPECT_EQ(congru({"predict", sandbox / "new"}, "fine film\ndull film\nodd film\n").out, "good\nbad\nodd\n");
  std::filesystem::remove_all(sandbox / "old/token-ids");
  EXPECT_TRUE(mentions(train({job}, "other").err, {"would forget", "data.replay=0"}));
}

TEST_F(Defaults, WhatAnEarlierRunTrainedOnIsNotHeldOut) {
  const auto rows = [](int count) {
    std::string table = "text,label\n";
    for (int row = 0; row < count; ++row)
      table += fmt::format("{} w{} w{},{}\n", row < 400 ? "old" : "new", row % 20, row / 20,
                           row < 400      ? "old"
                           : row % 2 == 0 ? "even"
                                          : "odd");
    return table + "a,even\nb,odd\n";
  };
  const Words at_once = set({"train.steps=0"});
  ASSERT_TRUE(succeeded(
      train(Words{sandbox.write("old.csv", rows(400))} + at_once + set({"data.holdout=0"}), "old")));
  ASSERT_TRUE(succeeded(
      train(Words{sandbox.write("grown.csv", rows(800)), "--from", sandbox / "old"} + at_once, "new")));
  const std::string scores = read_file(sandbox / "new/metrics.jsonl");
  EXPECT_TRUE(std::regex_search(scores, std::regex(R"("label":"old"[^}]*"texts":0\},\{[^}]*"texts":10\})")))
      << scores;
}

TEST_F(Defaults, ALanguageModelWithSubwordsResumesAfterItsTextIsMoved) {
  std::string text;
  for (int line = 0; line < 200; ++line)
    text += line % 2 == 0 ? "incomprehensibly antidisestablishment extraordinarily\n"
                          : fmt::format("w{}\n", line);
  const Words subwords =
      set({"data.tokens=subword", "data.max_vocabulary=290", "data.holdout=0.1", "data.accept=unknown"});
  ASSERT_TRUE(
      succeeded(train(Words{sandbox.write("a.txt", text)} + subwords + set({"train.steps=1"}), "run")));
  EXPECT_TRUE(succeeded(train(Words{sandbox.write("b.txt", text)} + set({"train.steps=2"}), "run")));
}

TEST_F(Defaults, ALanguageModelIsScoredNeitherOnItsTrainingTextNorOnRawRows) {
  std::string text;
  for (int line = 0; line < 50; ++line) text += fmt::format("a b c d e f g w{} w{}\n", line % 7, line / 7);
  const Words words = Words{sandbox.write("a.txt", text)} + set({"data.tokens=word"});
  EXPECT_TRUE(mentions(train(words + set({"data.valid=" + sandbox.write("b.txt", text)}), "run").err,
                       {"50 of its 50 long lines"}));
  EXPECT_TRUE(
      mentions(train(words + set({"data.valid=" + sandbox.write("b.csv", "id,text\n1,a b\n")}), "run").err,
               {"b.csv is a table"}));
}

TEST_F(Defaults, AnItemIsKnownWithOrWithoutDecimals) {
  const auto events = [&](const std::string& name, const char* decimals) {
    std::string rows = "session,item\n";
    for (int row = 0; row < 300; ++row) rows += fmt::format("s{},{}{}\n", row / 3, row % 7, decimals);
    return sandbox.write(name, rows);
  };
  const std::string whole = events("a.csv", "");
  const std::string floats = events("b.csv", ".0");
  for (const std::string& data : {whole, floats}) {
    const Path run = Path(data).stem();
    ASSERT_TRUE(succeeded(train(Words{data} + set({"train.steps=5"}), run)));
    EXPECT_EQ(congru({"eval", sandbox / run, floats}).out, congru({"eval", sandbox / run, whole}).out);
    EXPECT_EQ(congru({"predict", sandbox / run}, "3 5\n").out,
              congru({"predict", sandbox / run}, "3.0 5.0\n").out);
  }
  ASSERT_TRUE(succeeded(train(Words{floats, "--from", sandbox / "a"} + set({"train.steps=0"}), "next")));
  EXPECT_EQ(read_file(sandbox / "next/vocab.json"), read_file(sandbox / "a/vocab.json"));
}

TEST_F(Defaults, AScoredFileIsNotTrainedOn) {
  sandbox.write("part.csv", "text,label\nfine,good\ndull,bad\n");
  sandbox.write("valid.csv", "text,label\nsecret,good\n");
  const std::string job =
      sandbox.write("job.toml", "data = { train = '*.csv', valid = './valid.csv' }\ntrain.steps = 0");
  EXPECT_TRUE(mentions(train({job}, "run").err, {"2 texts to train on, 1 valid"}));
  EXPECT_TRUE(succeeded(train({job}, "run")));
  EXPECT_TRUE(
      mentions(train(Words{job} + set({"data.train=" + (sandbox / "valid.csv").string()}), "other").err,
               {"both trained on and scored"}));
}

TEST_F(Defaults, AResumeReadsTheDataOnlyIfItOrItsIdsHaveChanged) {
  const std::string table = sample_table("recommender", 100);
  const std::string data = sandbox.write("a.tsv", table);
  const auto is_read_by = [&](Index steps, const std::string& run) {
    const int watch = ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    ::inotify_add_watch(watch, data.c_str(), IN_ACCESS);
    EXPECT_TRUE(succeeded(train(Words{data} + set({fmt::format("train.steps={}", steps)}), run)));
    inotify_event event{};
    const bool was_read = ::read(watch, &event, sizeof event) > 0;
    ::close(watch);
    return was_read;
  };
  EXPECT_TRUE(is_read_by(1, "run"));
  EXPECT_FALSE(is_read_by(2, "run"));
  std::string ids = read_file(sandbox / "run/token-ids/train.ids");
  ids.back() = '\x7F';
  sandbox.write("run/token-ids/train.ids", ids);
  EXPECT_TRUE(is_read_by(3, "run"));
  EXPECT_FALSE(is_read_by(4, "run"));
  EXPECT_TRUE(is_read_by(4, "unbroken"));
  EXPECT_TRUE(model("run") == model("unbroken"));

  const auto written = std::filesystem::last_write_time(data);
  sandbox.write("a.tsv", table.substr(0, table.size() - 2) + "x\n");
  std::filesystem::last_write_time(data, written);
  EXPECT_TRUE(mentions(train(Words{data} + set({"train.steps=5"}), "run").err,
                       {"the data or the starting model differs"}));
}

}  // namespace
}  // namespace congru::test
