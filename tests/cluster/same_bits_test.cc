#include <csignal>

#include "ops/devices.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

Words cluster(int workers, int servers, int threads = 1) {
  return {"--workers", std::to_string(workers), "--servers", std::to_string(servers),
          "--threads", std::to_string(threads)};
}

class SameBits : public testing::TestWithParam<Words> {
 protected:
  Words command(const std::string& run, const Words& more) const {
    return Words{"train", job, "--out", sandbox / run} + set(GetParam()) + more;
  }
  std::string model_after(const std::string& run, const Words& more) const {
    EXPECT_TRUE(succeeded(congru(command(run, more))));
    return read_file(sandbox / run / "model.safetensors");
  }

  // Sends the signal once the run has made some more steps, and a checkpoint.
  Ended interrupt(const std::string& run, const Words& more, int signal) const {
    const std::size_t before = events(sandbox / run, "step").size();
    Program program(command(run, more + set({"train.steps=1000000", "train.checkpoint_steps=7"})));
    EXPECT_TRUE(eventually([&] { return events(sandbox / run, "step").size() > before + 9; }));
    ::kill(program.pid(), signal);
    return program.wait();
  }

  Sandbox sandbox;
  std::string job = write_small_job(sandbox);
};

std::string name_of_softmax(const testing::TestParamInfo<Words>& tested) {
  return Words{"full", "sampled", "sampled_tied"}[tested.index];
}

INSTANTIATE_TEST_SUITE_P(Softmaxes, SameBits,
                         testing::Values(Words{}, Words{"model.samples=11"},
                                         Words{"model.samples=11", "model.tied=true",
                                               "train.optimizer=adagrad"}),
                         name_of_softmax);

TEST_P(SameBits, OnAnyCluster) {
  // Wide enough for threads to share the work, and for a dense parameter to have several pieces.
  const Words wide = set({"model.embedding=211", "model.hidden=211", "train.epochs=1"});
  const std::string expected = model_after("alone", wide + cluster(1, 0));
  for (int workers = 1; workers <= 3; ++workers) {
    for (int servers = workers == 1 ? 0 : 1; servers <= 3; ++servers) {
      const std::string run = testing::PrintToString(std::pair(workers, servers));
      EXPECT_TRUE(model_after(run, wide + cluster(workers, servers, 2 - servers % 2)) == expected) << run;
      EXPECT_EQ(series(events(sandbox / run, "eval"), "loss"),
                series(events(sandbox / "alone", "eval"), "loss"));
    }
  }
}

TEST_P(SameBits, AfterInterruptionsAndChangesOfCluster) {
  EXPECT_EQ(interrupt("broken", cluster(2, 2), SIGINT).status, 128 + SIGINT);
  EXPECT_EQ(interrupt("broken", cluster(1, 0, 2), SIGKILL).status, -SIGKILL);
  EXPECT_EQ(interrupt("broken", cluster(3, 5), SIGKILL).status, -SIGKILL);
  EXPECT_EQ(interrupt("broken", cluster(1, 0), SIGTERM).status, 128 + SIGTERM);

  const auto reached = static_cast<Index>(events(sandbox / "broken", "step").back().numbers.at("step"));
  const Words to_the_end = set({"train.steps=" + std::to_string(reached + 20)});
  EXPECT_TRUE(model_after("broken", to_the_end + cluster(2, 3)) == model_after("whole", to_the_end));
  const std::vector<double> resumed = series(events(sandbox / "broken", "resume"), "step");
  ASSERT_EQ(resumed.size(), 4);
  EXPECT_EQ(resumed.back(), reached);
}

TEST_P(SameBits, WhenTheWeightsAreCutAnewAtEachResume) {
  const Words wide =
      set({"model.embedding=90", "model.hidden=90", "cluster.wire=int8", "cluster.weights_wire=bf16"});
  model_after("moved", wide + set({"train.steps=2"}) + cluster(1, 5));
  model_after("moved", wide + set({"train.steps=4"}) + cluster(1, 0));
  const Words to_the_end = wide + set({"train.steps=6"});
  EXPECT_TRUE(model_after("moved", to_the_end + cluster(2, 7)) == model_after("whole", to_the_end));
}

TEST_P(SameBits, InBfloat16OnTheProcessor) {
  const Words common = set({"model.embedding=70", "model.hidden=70", "train.steps=4", "cluster.device=cpu"});
  const Words narrow = common + set({"train.precision=bf16"});
  if (find_cpu().bfloat16.empty()) {
    ::setenv("CONGRU_EMULATE_BF16", "0", 1);
    const Ended refused = congru(command("refused", narrow));
    EXPECT_EQ(refused.status, 3);
    EXPECT_TRUE(mentions(refused.err, {"does not have AVX-512 BF16", "fp32"}));
    ::setenv("CONGRU_EMULATE_BF16", "1", 1);
  }
  const std::string alone = model_after("alone", narrow + cluster(1, 0, 2));
  EXPECT_TRUE(model_after("cluster", narrow + cluster(2, 2)) == alone);
  ::unsetenv("CONGRU_EMULATE_BF16");
  EXPECT_FALSE(model_after("whole", common) == alone);
  const double loss = series(events(sandbox / "whole", "eval"), "loss").back();
  EXPECT_NEAR(series(events(sandbox / "alone", "eval"), "loss").back(), loss, 0.01 * loss);
}

TEST_P(SameBits, AfterADamagedCheckpoint) {
  model_after("damaged", set({"train.steps=10", "train.checkpoint_steps=6"}) + cluster(2, 2));
  std::filesystem::resize_file(shard_file(sandbox / "damaged/checkpoints/step-00000010", 1), 100);
  const Ended resumed = congru(command("damaged", {}));
  EXPECT_TRUE(mentions(resumed.err, {"warning", "step-00000010 is damaged", "after step 6"}));
  EXPECT_TRUE(read_file(sandbox / "damaged/model.safetensors") == model_after("whole", {}));
}

TEST(Slices, AreThoseOfTheFirstStartWhenTheJobDoesNotSay) {
  const Sandbox sandbox;
  const Words job = Words{"train", sandbox.write("text.txt", sample_text(900))} + set({"model.hidden=8"});
  const auto train = [&](const std::string& run, const std::string& steps, const Words& more) {
    EXPECT_TRUE(
        succeeded(congru(job + Words{"--out", sandbox / run} + set({"train.steps=" + steps}) + more)));
    return read_file(sandbox / run / "model.safetensors");
  };
  train("moved", "4", {"--workers", "3", "--device", "cpu"});
  EXPECT_TRUE(train("moved", "9", {"--device", "cpu"}) ==
              train("whole", "9", {"--workers", "3", "--device", "cpu"}));
}

}  // namespace
}  // namespace congru::test
