#include "scheduler/checkpoints.h"

#include "base/checksum.h"
#include "base/error.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

namespace fs = std::filesystem;

class TwoCheckpoints : public testing::Test {
 protected:
  TwoCheckpoints() {
    for (const Index step : {5, 10}) {
      Checkpoint checkpoint{.step = step, .evaluations = {{Split::kValid, {0.1, 3}}}};
      const std::vector<std::string> drafts = checkpoints.begin(step, 2);
      for (const std::string& file : drafts) {
        File::create(file).write(file);
        checkpoint.checksums.push_back(Checksum().add(file).digest());
      }
      checkpoints.finish(checkpoint, drafts);
    }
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
  File::append(last / "shard-1.safetensors").write("x");
  expect_fallback("shard-1.safetensors does not match");
}

TEST_F(TwoCheckpoints, AMissingShardFallsBack) {
  fs::remove(last / "shard-0.safetensors");
  expect_fallback("shard-0.safetensors is missing");
}

TEST_F(TwoCheckpoints, AnUnfinishedOneFallsBack) {
  fs::remove(last / "manifest.json");
  EXPECT_EQ(newest_step(), 5);
  EXPECT_EQ(warnings, "") << "a reader cannot know whether it is being written";
  EXPECT_EQ(checkpoints.newest_to_resume([&](const std::string& warning) { warnings += warning; })->step, 5);
  EXPECT_TRUE(mentions(warnings, {last, "never finished"}));
  EXPECT_TRUE(fs::exists(sandbox / "damaged-step-00000010/shard-0.safetensors"));
}

TEST_F(TwoCheckpoints, OneThatAReaderHoldsIsKept) {
  std::optional<Checkpoint> held = checkpoints.newest({});
  checkpoints.keep_only({});
  EXPECT_EQ(checkpoints.jobs(), (std::map<Index, std::string>{{10, "job"}}));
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
  edit_manifest("\"format\": 1", "\"format\": 2");
  EXPECT_TRUE(mentions(message_of<UsageError>([&] { newest_step(); }), {"format 2", "newer congru"}));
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
