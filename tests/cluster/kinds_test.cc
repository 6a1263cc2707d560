#include <algorithm>
#include <csignal>

#include "tests/support/kind_jobs.h"

namespace congru::test {
namespace {

class EveryKind : public testing::TestWithParam<std::string> {
 protected:
  Words command(const std::string& run, const Words& more) const {
    return Words{"train", job, "--out", sandbox / run} + more;
  }
  // The weights, and every figure of every evaluation.
  std::string result_of(const std::string& run) const {
    std::string result = read_file(sandbox / run / "model.safetensors");
    for (const Record& line : events(sandbox / run, "eval")) result += testing::PrintToString(line.numbers);
    return result;
  }
  std::string result_after(const std::string& run, const Words& more) const {
    EXPECT_TRUE(succeeded(congru(command(run, more))));
    return result_of(run);
  }

  Sandbox sandbox;
  std::string job = write_kind_job(sandbox, GetParam());
};

INSTANTIATE_TEST_SUITE_P(Kinds, EveryKind, example_kinds(), [](const auto& tested) { return tested.param; });

TEST_P(EveryKind, GivesTheSameBitsOnAnyCluster) {
  const std::string tied = GetParam() == "classifier" ? "model.tied=false" : "model.tied=true";
  int runs = 0;
  const std::vector<Words> models = GetParam() == "reader"
                                        ? std::vector{Words{}, set({"model.sparse=false"})}
                                        : std::vector{set({"train.smoothing=0.1"}), set({"model.samples=5"}),
                                                      set({"model.samples=5", tied})};
  for (const Words& model : models) {
    const auto result = [&](const Words& cluster) {
      return result_after(std::to_string(++runs), model + cluster);
    };
    const std::string expected = result({"--threads", "1"});
    EXPECT_TRUE(result({"--workers", "3", "--servers", "2"}) == expected) << runs;
    EXPECT_TRUE(result({"--workers", "1", "--servers", "1", "--threads", "2"}) == expected) << runs;
  }
}

TEST_P(EveryKind, GivesTheSameBitsWithSmallerTokensAndASpreadHoldout) {
  const Words keys =
      set({GetParam() == "reader" ? "data.tokens=char" : "data.tokens=subword", "data.max_vocabulary=280",
           "data.valid=none", "data.holdout=0.2", "data.holdout_rows=spread"});
  const std::string expected = result_after("alone", keys);
  EXPECT_TRUE(result_after("cluster", keys + Words{"--workers", "3", "--servers", "2"}) == expected);
  result_after("resumed", keys + set({"train.steps=4"}));
  result_after("resumed", keys);
  EXPECT_TRUE(read_file(sandbox / "resumed/model.safetensors") ==
              read_file(sandbox / "alone/model.safetensors"));
}

TEST_P(EveryKind, KeepsFrozenParametersAsTheyStartOnAnyCluster) {
  result_after("start", set({"train.steps=0"}));
  const TensorValues start = read_tensors(sandbox / "start/model.safetensors");
  const Words keys =
      set({R"(model.frozen=["*embedding.weight", "*gru.*_l0", "*.bias"])", "train.weight_decay=0.1"});
  const std::string expected = result_after("alone", keys);
  const TensorValues saved = read_tensors(shard_file(sandbox / "alone/checkpoints/step-00000018", 0));
  for (const auto& [name, values] : read_tensors(sandbox / "alone/model.safetensors")) {
    const bool frozen = name.ends_with("embedding.weight") ||
                        (name.find("gru.") != name.npos && name.ends_with("_l0")) || name.ends_with(".bias");
    EXPECT_EQ(values == start.at(name), frozen) << name;
    EXPECT_EQ(saved.contains(name + "/moment1/0"), !frozen) << name;
  }
  EXPECT_TRUE(result_after("cluster", keys + Words{"--workers", "2", "--servers", "3"}) == expected);
  result_after("resumed", keys + set({"train.steps=4"}) + Words{"--workers", "2", "--servers", "2"});
  result_after("resumed", keys);
  EXPECT_TRUE(read_file(sandbox / "resumed/model.safetensors") ==
              read_file(sandbox / "alone/model.safetensors"));
  result_after("replicas", keys + Words{"--replicas", "2"});
  EXPECT_LT(distance(read_tensors(sandbox / "replicas/model.safetensors"),
                     read_tensors(sandbox / "alone/model.safetensors")),
            1e-2);
}

TEST_P(EveryKind, GivesTheSameBitsAfterAKilledWorker) {
  const Words longer = set({"train.epochs=40"});
  Program program(command("broken", longer + Words{"--workers", "3"}));
  ASSERT_TRUE(eventually([&] { return events(sandbox / "broken", "step").size() > 5; }));
  ::kill(task_pids(sandbox / "broken").at("worker/1"), SIGKILL);
  ASSERT_TRUE(succeeded(program.wait()));
  EXPECT_EQ(events(sandbox / "broken", "lost").size(), 1);
  EXPECT_TRUE(result_of("broken") == result_after("whole", longer));
}

TEST_P(EveryKind, ResumesInMidEpoch) {
  result_after("resumed", set({"train.steps=13"}) + Words{"--workers", "2"});
  result_after("resumed", {});
  result_after("whole", {});
  EXPECT_TRUE(read_file(sandbox / "resumed/model.safetensors") ==
              read_file(sandbox / "whole/model.safetensors"));
}

TEST_P(EveryKind, TrainsWithStalenessThoughAShortBatchLeavesSlicesEmpty) {
  result_after("stale", set({"train.staleness=2", "train.epochs=4"}) + Words{"--workers", "2"});
  const std::vector<double> losses = series(events(sandbox / "stale", "eval"), "loss");
  // Timing decides the order of the updates, and so how soon this small job overfits.
  EXPECT_LT(std::ranges::min(losses), series(events(sandbox / "stale", "step"), "loss").at(0));
}

}  // namespace
}  // namespace congru::test
