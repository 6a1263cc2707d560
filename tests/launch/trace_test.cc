#include <nlohmann/json.hpp>

#include "runtime/reports/bottleneck.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

TEST(Trace, ShowsEveryTaskWithoutOverlapsAndChangesNoBit) {
  const Sandbox sandbox;
  const Words train =
      Words{"train", write_small_job(sandbox), "--workers", "2", "--servers", "2"} + set({"train.steps=7"});
  const Ended traced =
      congru(train + Words{"--out", sandbox / "traced", "--trace", sandbox / "traced/trace.json"});
  ASSERT_TRUE(succeeded(traced));
  EXPECT_TRUE(mentions(traced.err, {"limited by", "to go faster"}));
  ASSERT_TRUE(succeeded(congru(train + Words{"--out", sandbox / "plain"})));
  EXPECT_TRUE(read_file(sandbox / "traced/model.safetensors") ==
              read_file(sandbox / "plain/model.safetensors"));

  std::map<Index, std::string> names;
  std::map<Index, Index> ends;
  std::map<std::string, Index> spans;
  for (const auto& event : nlohmann::json::parse(read_file(sandbox / "traced/trace.json"))) {
    const Index track = event["pid"];
    if (event["ph"] == "M") names[track] = event["args"]["name"];
    if (event["ph"] != "X") continue;
    EXPECT_GE(event["ts"], ends[track]) << event;
    ends[track] = event["ts"].get<Index>() + event["dur"].get<Index>();
    ++spans[names.at(track) + " " + event["name"].get<std::string>()];
  }
  EXPECT_EQ(names.size(), 5);
  EXPECT_EQ(spans["scheduler step"], 7);
  EXPECT_EQ(spans["server/1 update"], 7);
  EXPECT_EQ(spans["server/0 save"], spans["scheduler save"]);
  EXPECT_GE(spans["worker/0 compute"] + spans["worker/1 compute"], 3 * 7);
}

TEST(Trace, IsWholeAfterARunThatFailed) {
  const Sandbox sandbox;
  const Words diverging = set({"train.optimizer=sgd", "train.rate=1e30", "train.clip=0"});
  EXPECT_EQ(congru(Words{"train", write_small_job(sandbox), "--out", sandbox / "run", "--trace",
                         sandbox / "trace"} +
                   diverging)
                .status,
            1);
  EXPECT_GT(nlohmann::json::parse(read_file(sandbox / "trace")).size(), 3);
}

TEST(Trace, RefusesAFileThatItCannotOrMustNotWrite) {
  const Sandbox sandbox;
  const std::string job = write_small_job(sandbox);
  const std::string before = read_file(job);
  for (const Path& path : {sandbox / "nowhere/trace.json", sandbox.path(), Path(job)}) {
    const Ended ended = congru({"train", job, "--out", sandbox / "run", "--trace", path});
    EXPECT_EQ(ended.status, 2);
    EXPECT_TRUE(mentions(ended.err, {"--trace"}));
    EXPECT_FALSE(std::filesystem::exists(sandbox / "run"));
  }
  EXPECT_EQ(read_file(job), before);
}

// A step of ten seconds, a pause, another such step, and a long last save.
std::string verdict_on(const StepParts& parts, Activity pause, double pause_seconds) {
  Bottleneck bottleneck;
  bottleneck.began(Activity::kStep, 100);
  bottleneck.stepped(parts, 110);
  bottleneck.began(pause, 110);
  bottleneck.began(Activity::kStep, 110 + pause_seconds);
  bottleneck.stepped(parts, 120 + pause_seconds);
  bottleneck.began(Activity::kSave, 120 + pause_seconds);
  bottleneck.began(Activity::kExport, 1000);
  return bottleneck.verdict({.train = {.slices = 3}, .cluster = {.workers = 2, .servers = 1}},
                            {.hosts = {{}, {}}});
}

TEST(Bottleneck, NamesTheLargestPartWithItsShareAndARemedy) {
  EXPECT_TRUE(mentions(verdict_on({9, 0, 0}, Activity::kSave, 0), {"computing", "90%", "cores"}));
  EXPECT_TRUE(mentions(verdict_on({1, 7, 1}, Activity::kSave, 0), {"updating", "70%", "add servers"}));
  EXPECT_TRUE(mentions(verdict_on({1, 1, 6}, Activity::kSave, 0), {"wire", "60%", "int8"}));
  EXPECT_TRUE(mentions(verdict_on({2, 1, 2}, Activity::kSave, 0), {"waiting", "50%", "train.slices"}));
  EXPECT_TRUE(mentions(verdict_on({9, 0, 0}, Activity::kSave, 60), {"saving", "75%", "checkpoint_seconds"}));
  EXPECT_TRUE(mentions(verdict_on({9, 0, 0}, Activity::kEvaluate, 80), {"evaluating", "80%", "data.valid"}));
  EXPECT_EQ(Bottleneck().verdict({}, {}), "");
}

}  // namespace
}  // namespace congru::test
