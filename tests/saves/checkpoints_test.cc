#include "saves/checkpoints.h"

#include "saves/shard_file.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

namespace fs = std::filesystem;

class TwoCheckpoints : public testing::Test {
 protected:
  TwoCheckpoints() {
    for (const Index step : {5, 10}) checkpoints.finish(with_shards(step));
  }

  Checkpoint with_shards(Index step) const {
    Checkpoint checkpoint{.step = step, .evaluations = {{Split::kValid, {0.1, 3}}}};
    checkpoints.begin(checkpoint, 2);
    for (std::vector<ShardFile>& chain : checkpoint.shards) {
      ShardWriter writer(checkpoints.path_of(chain.back()), {{"w", {1}}});
      writer.write(std::as_bytes(std::span("abc")));
      chain.back().checksum = writer.finish();
    }
    return checkpoint;
  }
  Index newest_step() {
    const auto found = checkpoints.newest([&](const std::string& warning) { warnings += warning; });
    return found ? found->step : -1;
  }
  void edit_manifest(const std::string& from, const std::string& to) const {
    std::string text = read_file(last / "manifest.json");
    write_atomically(last / "manifest.json", text.replace(text.find(from), from.size(), to));
  }
  void expect_fallback(const std::string& fault) {
    EXPECT_EQ(newest_step(), 5);
    EXPECT_TRUE(mentions(warnings, {last, fault}));
  }

  Sandbox sandbox;
  Checkpoints checkpoints{sandbox.path(), "job", "fingerprint"};
  Path last = sandbox / "step-00000010";
  std::string warnings;
};

TEST_F(TwoCheckpoints, TheNewestComesBackWithItsEvaluations) {
  const Checkpoint found = checkpoints.newest({}).value();
  EXPECT_EQ(found.step, 10);
  EXPECT_EQ(found.evaluations.at(Split::kValid).loss, 0.1);
}

TEST_F(TwoCheckpoints, AChangedShardFallsBack) {
  damage_newest_checkpoint(sandbox.path());
  EXPECT_EQ(checkpoints.newest({}, Check::kHeaders)->step, 10);
  expect_fallback(shard_file(last, 0).filename().string() + " does not match");
}

TEST_F(TwoCheckpoints, AShardOfAnotherLengthFallsBack) {
  File::append(shard_file(last, 1)).write("x");
  expect_fallback("cut short or altered");
}

TEST_F(TwoCheckpoints, AMissingShardFallsBack) {
  fs::remove(shard_file(last, 0));
  expect_fallback(".safetensors is missing");
}

TEST_F(TwoCheckpoints, AnUnfinishedOneFallsBack) {
  fs::remove(last / "manifest.json");
  EXPECT_EQ(newest_step(), 5);
  EXPECT_EQ(warnings, "") << "a reader cannot know whether it is being written";
  EXPECT_EQ(checkpoints.newest_to_resume([&](const std::string& warning) { warnings += warning; })->step, 5);
  EXPECT_TRUE(mentions(warnings, {last, "never finished"}));
  EXPECT_TRUE(fs::exists(shard_file(sandbox / "damaged-step-00000010", 0)));
}

TEST_F(TwoCheckpoints, OneThatLacksOnlyItsManifestAfterACrashLeavesNothingBehind) {
  with_shards(15);
  EXPECT_EQ(checkpoints.newest_to_resume([&](const std::string& warning) { warnings += warning; })->step, 10);
  EXPECT_EQ(warnings, "");
  checkpoints.keep_only({5, 10});
  EXPECT_EQ(std::distance(fs::directory_iterator(sandbox.path()), {}), 2);
}

TEST_F(TwoCheckpoints, OneThatACrashHasCutShortIsPassedOverInSilence) {
  fs::remove(last / "manifest.json");
  fs::remove(shard_file(last, 1));
  EXPECT_EQ(checkpoints.newest_to_resume([&](const std::string& warning) { warnings += warning; })->step, 5);
  EXPECT_EQ(warnings, "");
}

TEST_F(TwoCheckpoints, OneThatAReaderHoldsIsKept) {
  std::optional<Checkpoint> held = checkpoints.newest({});
  checkpoints.keep_only({});
  EXPECT_EQ(checkpoints.all().size(), 1);
  EXPECT_EQ(checkpoints.newest_step(), 10);
  held.reset();
  checkpoints.keep_only({});
  EXPECT_FALSE(fs::exists(last));
}

TEST_F(TwoCheckpoints, ATornManifestFallsBack) {
  fs::resize_file(last / "manifest.json", 40);
  expect_fallback("cannot be read");
}

TEST_F(TwoCheckpoints, AnEndlesslyNestedManifestFallsBack) {
  edit_manifest("{", "{\"x\":" + std::string(500'000, '[') + std::string(500'000, ']') + ",");
  expect_fallback("cannot be read");
}

TEST_F(TwoCheckpoints, AnAlteredManifestFallsBack) {
  edit_manifest("\"tokens\": 3", "\"tokens\": 4");
  expect_fallback("altered");
}

TEST_F(TwoCheckpoints, ALaterFormatIsRefusedAndNotSkipped) {
  edit_manifest("\"format\": 3", "\"format\": 4");
  EXPECT_TRUE(mentions(message_of<UsageError>([&] { newest_step(); }), {"format 4", "newer congru"}));
}

TEST_F(TwoCheckpoints, PruningLeavesWhatIsNotACheckpoint) {
  sandbox.write("step-notes/readme", "mine");
  checkpoints.keep_only({5});
  EXPECT_EQ(newest_step(), 5);
  EXPECT_EQ(warnings, "");
  EXPECT_TRUE(fs::exists(sandbox / "step-notes/readme"));
}

}  // namespace
}  // namespace congru::test
