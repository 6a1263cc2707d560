#include <algorithm>

#include "ops/devices.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

namespace fs = std::filesystem;

class Commands : public testing::Test {
 protected:
  Ended train(const Words& more = {}) const { return congru(Words{"train", job, "--out", run} + more); }

  std::map<Path, std::string> contents_of_run() const {
    std::map<Path, std::string> contents;
    for (const auto& entry : fs::recursive_directory_iterator(run)) {
      contents[entry.path()] = entry.is_regular_file() ? read_file(entry.path()) : "";
    }
    return contents;
  }

  static void expect_refusal(const Ended& ended, int status, const Words& parts) {
    EXPECT_EQ(ended.status, status) << ended.err;
    EXPECT_TRUE(mentions(ended.err, parts));
    // A refused placement lists its problems.
    EXPECT_TRUE(status == 3 || std::ranges::count(ended.err, '\n') == 1) << ended.err;
    EXPECT_EQ(ended.out, "");
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
  Path run = sandbox / "runs/a run";
};

TEST_F(Commands, TrainingFillsTheRunFolder) {
  const Ended ended = train({"--workers", "2", "--servers", "2", "--set", "train.checkpoint_steps=5"});
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.out, {"test loss", "perplexity", "model.safetensors"}));
  EXPECT_TRUE(mentions(ended.err, {"step 26/26", "tokens/s", "left"}));
  EXPECT_EQ(ended.err.find_first_of("\r\x1b"), std::string::npos);

  const std::vector<Record> steps = events(run, "step");
  ASSERT_EQ(steps.size(), 26);
  const auto& last = steps.back().numbers;
  EXPECT_LT(events(run, "eval").at(1).numbers.at("loss"), steps.front().numbers.at("loss"));
  EXPECT_NEAR(last.at("compute_seconds") + last.at("wait_seconds"), last.at("seconds"), 1e-9);
  EXPECT_EQ(series(events(run, "eval"), "step"), (std::vector<double>{13, 26, 26}));
  EXPECT_EQ(task_pids(run).size(), 5);
  EXPECT_EQ(std::distance(fs::directory_iterator(run / "checkpoints"), {}), 2);
  EXPECT_TRUE(fs::exists(run / "logs/server-1.log"));
}

TEST_F(Commands, EvalPrintsTheLineThatTrainingWrote) {
  ASSERT_TRUE(succeeded(train({"--set", "model.samples=5"})));
  const Ended ended = congru({"eval", run, sandbox / "test.txt", "--json", "--device", "cpu"});
  ASSERT_TRUE(succeeded(ended));
  EXPECT_EQ(parse_record(ended.out).numbers, events(run, "eval").back().numbers);
}

TEST_F(Commands, PredictContinuesEachLineWithWhatWasLearnt) {
  std::string text;
  for (int line = 0; line < 200; ++line) text += line % 3 == 0 ? "one two three four\n" : "red green blue\n";
  sandbox.write("train.txt", text);
  ASSERT_TRUE(succeeded(
      train({"--set", "train.epochs=6", "--set", "data.lowercase=true", "--set", "data.accept=unknown"})));
  EXPECT_EQ(congru({"predict", run, "--temperature", "0"}, "One two\r\nred\nred green blue").out,
            "three four\ngreen blue\n\n");
  EXPECT_EQ(congru({"predict", run, sandbox.write("in", "one\n"), "--top", "1", "--length", "2"}).out,
            "two three\n");

  const auto sampled = [&](const std::string& seed) {
    return congru({"predict", run, "--temperature", "3", "--seed", seed}, "\n\n\n\n").out;
  };
  EXPECT_EQ(sampled("1"), sampled("1"));
  EXPECT_NE(sampled("1"), sampled("2"));

  // A row is continued by its own line's number, whichever rows are computed with it.
  const auto last_row = [&](const std::string& rows) {
    const std::string out =
        congru({"predict", run, sandbox.write("in.jsonl", rows), "--temperature", "3"}).out;
    return out.substr(out.rfind('{'));
  };
  const std::string row = "{\"text\": \"one\"}\n";
  EXPECT_EQ(last_row(row + "\n\n" + row), last_row(row + row + row + row));
  EXPECT_NE(last_row(row + "\n\n" + row), last_row(row + row));
}

TEST_F(Commands, TrainingATextTrainsTheJobThatInitPrints) {
  const std::string text = sandbox / "train.txt";
  const Ended printed = congru({"init", text});
  ASSERT_TRUE(succeeded(printed));
  ASSERT_TRUE(
      succeeded(congru({"train", sandbox.write("elsewhere/job.toml", printed.out), "--out", sandbox / "a"})));
  ASSERT_TRUE(succeeded(congru({"train", text, "--out", sandbox / "b"})));
  EXPECT_EQ(read_file(sandbox / "a/model.safetensors"), read_file(sandbox / "b/model.safetensors"));
  // Guessing among the 40 words would give 40.
  EXPECT_LT(events(sandbox / "b", "eval").back().numbers.at("perplexity"), 15);
}

TEST_F(Commands, ATextResumesWithOtherEpochsAndWorkers) {
  const Words command{"train", sandbox.write("short.txt", sample_text(40)), "--out", run, "--device", "cpu"};
  EXPECT_TRUE(succeeded(congru(command + set({"train.steps=2"}))));
  EXPECT_TRUE(succeeded(congru(command + Words{"--workers", "2"})));
  EXPECT_TRUE(succeeded(congru(command + set({"train.epochs=25"}))));
  expect_refusal(congru(command + set({"model.hidden=3"})), 2, {"model.hidden"});
}

TEST_F(Commands, InitBuildsOnWhatIsSet) {
  const Ended ended = congru(Words{"init", sandbox / "train.txt"} +
                             set({"model.tied=true", "model.embedding=9", "train.slices=48"}));
  EXPECT_TRUE(mentions(ended.out, {"hidden = 9", "dropout = ", "batch = 48"})) << ended.err;
}

TEST_F(Commands, EvalPrefersANewerCheckpointToAnEarlierExport) {
  ASSERT_TRUE(succeeded(train(set({"train.steps=0"}))));
  const std::string untrained = read_file(run / "model.safetensors");
  ASSERT_TRUE(succeeded(train()));
  write_atomically(run / "model.safetensors", untrained);
  EXPECT_EQ(parse_record(congru({"eval", run, sandbox / "test.txt", "--json"}).out).numbers.at("step"), 26);
}

TEST_F(Commands, ATextThatIsMostlyUnknownGetsAWarning) {
  ASSERT_TRUE(succeeded(train(set({"train.steps=0"}))));
  EXPECT_EQ(congru({"eval", run, sandbox / "test.txt"}).err, "");
  EXPECT_TRUE(mentions(congru({"eval", run, sandbox.write("other", "w1 never seen")}).err,
                       {"50% of the test tokens are <unk>"}));
}

TEST_F(Commands, BadInputIsOneMessageAndLeavesNoFolder) {
  const auto with_text = [&](std::string_view bytes) {
    return train({"--workers", "2", "--set", "data.train=" + sandbox.write("bad.txt", bytes)});
  };
  expect_refusal(with_text(""), 2, {"bad.txt is empty"});
  expect_refusal(with_text("ok\ncaf\xE9"), 2, {"bad.txt:2:", "data.encoding"});
  expect_refusal(with_text("far too few words"), 2, {"valid tokens are <unk>", "data.accept=unknown"});
  expect_refusal(
      train(set({"data.train=" + sandbox.write("bad.txt", "far too short"), "data.accept=unknown"})), 2,
      {"bad.txt is too short", "train.batch to 2"});
  expect_refusal(train({"--set", "model.init=" + job}), 2, {"job.toml", "safetensors"});
  expect_refusal(train({"--threads", "many"}), 2, {"--threads many", "whole number"});
  expect_refusal(train(set({"data.min_count=9999"})), 2, {"train.txt", "lower data.min_count"});
  expect_refusal(train({"train.steps=9"}), 2, {"--set train.steps=9"});
  expect_refusal(train({"--device", "tpu"}), 2, {"\"cuda\""});
  expect_refusal(train({"--wrkers", "2"}), 2, {"--wrkers", "congru train --help"});
  expect_refusal(congru({"train", sandbox / "gone.toml", "--out", run}), 2, {"gone.toml"});
  expect_refusal(congru({"eval", sandbox / "runs", job}), 2, {"not a run folder"});
  expect_refusal(train({"--workers", "2", "--servers", "0"}), 3, {"server"});
  expect_refusal(train(set({"model.hidden=65536", "model.layers=64"})), 3, {"model.hidden"});
  EXPECT_FALSE(fs::exists(sandbox / "runs"));
}

TEST_F(Commands, CudaWithoutAGpuIsRefusedWithTheReason) {
  const GpuSurvey survey = find_gpus();
  if (!survey.gpus.empty()) GTEST_SKIP() << "this host has a GPU";
  expect_refusal(train({"--device", "cuda"}), 3, {survey.why_none, "--device cpu"});
  EXPECT_TRUE(mentions(congru({"devices"}).out, {"no GPU", survey.why_none}));
  EXPECT_EQ(parse_record(congru({"devices", "--json"}).out).texts.at("why_no_gpu"), survey.why_none);
}

TEST_F(Commands, StartingWeightsMustMatchTheModel) {
  ASSERT_TRUE(succeeded(train({"--set", "train.steps=0"})));
  const auto from_start = [&](const std::string& change) {
    return congru(Words{"train", job, "--out", sandbox / "next"} +
                  set({"model.init=" + (run / "model.safetensors").string(), change}));
  };
  expect_refusal(from_start("model.embedding=5"), 2, {"embedding.weight has the shape [42, 19]", "[42, 5]"});
  expect_refusal(from_start("model.layers=3"), 2, {"lacks gru.weight_ih_l2"});
  expect_refusal(from_start("model.tied=true"), 2, {"extra output.weight"});
}

TEST_F(Commands, AChangedJobOrChangedDataLeavesTheRunAsItWas) {
  ASSERT_TRUE(succeeded(train()));
  const auto before = contents_of_run();
  expect_refusal(train({"--set", "model.hidden=20"}), 2, {"model.hidden = 19 to resume", "--out"});
  expect_refusal(train({"--set", "train.steps=3"}), 2, {"has done 26 steps"});
  File::append(sandbox / "valid.txt").write("w1\n");
  expect_refusal(train(), 2, {"the data", "differs"});
  EXPECT_TRUE(contents_of_run() == before);
}

TEST_F(Commands, AFinishedRunIsNotDoneAgain) {
  const Ended first = train();
  const Ended second = train();
  ASSERT_TRUE(succeeded(second));
  EXPECT_EQ(second.out, first.out);
  EXPECT_EQ(events(run, "step").size(), 26);
  EXPECT_EQ(events(run, "eval").size(), 3);
}

TEST_F(Commands, SomebodyElsesFolderIsNotOverwritten) {
  const std::string original = read_file(job);
  expect_refusal(congru({"train", job, "--out", sandbox.path()}), 2, {"would overwrite its job.toml"});
  EXPECT_EQ(read_file(job), original);
}

TEST_F(Commands, HelpAndVersionGoToStandardOutput) {
  EXPECT_TRUE(mentions(congru({"--help"}).out, {"train", "init", "eval", "predict", "devices"}));
  EXPECT_TRUE(congru({"--version"}).out.starts_with("congru 0."));
  EXPECT_EQ(congru({}).status, 2);
}

}  // namespace
}  // namespace congru::test
