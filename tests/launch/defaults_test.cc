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
