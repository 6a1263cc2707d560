#include "base/error.h"
#include "scheduler/training/export.h"
#include "tests/cluster/simulated_job.h"

namespace congru::test {
namespace {

// An epoch is 3 steps. The quality of each validation is scripted, by the order in which their losses first
// come.
class BestWeights : public SimulatedJob {
 protected:
  BestWeights() {
    job.data.test = job.data.valid;
    corpus = kind_of(job)->scan(job, sandbox.path());
    job.train = {.batch = 9,
                 .length = divide_up(corpus[Split::kTrain].size / 9, 3),
                 .epochs = 6,
                 .rate = 0.1,
                 .slices = 2,
                 .keep = Keep::kBest};
  }

  RunSpec scripted(Index workers = 2, Index servers = 2) {
    RunSpec run = spec(workers, servers);
    run.quality = [this](const Score& score) {
      return merits.at(order.try_emplace(score.loss, order.size()).first->second);
    };
    return run;
  }
  // The first validation is judged only against the second, so one run learns the order beforehand.
  void learn_the_order() {
    EventLog own;
    Simulation(spec(1, 0), own, 0).run_to_the_end();
    for (const auto& [when, figures] : own.by_step) {
      if (when.second == Split::kValid) order.try_emplace(figures.at(0), order.size());
    }
  }
  std::string exported(const char* key) const {
    Metadata metadata = SafetensorsReader(sandbox / "run/model").metadata();
    return metadata[key];
  }
  TensorValues weights_after(Index steps) {
    const Job original = job;
    job.train.steps = steps;
    job.train.keep = Keep::kLast;
    undisturbed();
    job = original;
    return read_tensors(sandbox / "run/model");
  }

  std::vector<double> merits{1, 5, 4, 4, 2, 3};
  std::map<double, std::size_t> order;
  EventLog log;
};

TEST_F(BestWeights, AreExportedAndTested) {
  learn_the_order();
  const TensorValues expected = weights_after(6);
  job.train.checkpoint_steps = 2;
  for (const Index servers : {0, 2}) {
    Simulation(scripted(1, servers), log, 1).run_to_the_end();
    EXPECT_TRUE(read_tensors(sandbox / "run/model") == expected);
    EXPECT_EQ(exported(kStepMetadata), "6");
    EXPECT_EQ(exported(kLastStepMetadata), "18");
    EXPECT_EQ(log.by_step.at({6, Split::kTest}), log.by_step.at({6, Split::kValid}));
    // The two newest, the best, and the model.
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(sandbox / "run"), {}), 4);
  }
}

TEST_F(BestWeights, PatienceEndsTheRunWithEitherChoice) {
  learn_the_order();
  job.train.patience = 2;
  Simulation(scripted(), log, 1).run_to_the_end();
  EXPECT_EQ(exported(kStepMetadata) + " " + exported(kLastStepMetadata), "6 12");
  EXPECT_TRUE(mentions(log.notes, {"stopping early", "2 evaluations"}));
  job.train.keep = Keep::kLast;
  Simulation(scripted(), log, 1).run_to_the_end();
  EXPECT_EQ(exported(kStepMetadata), "12");
}

TEST_F(BestWeights, PatienceOutlastsAFlatScoreWhileTheLossFalls) {
  job.train.patience = 1;
  job.train.epochs = 4;
  job.train.rate = 0.003;
  RunSpec run = spec(1, 0);
  run.quality = [](const Score& /*score*/) { return 0; };
  Simulation(run, log, 1).run_to_the_end();
  EXPECT_EQ(exported(kStepMetadata), "12");
}

TEST(BestSoFar, AnEqualQualityWithALowerLossIsBetter) {
  const Quality flat = [](const Score& /*score*/) { return 0; };
  const BestSoFar best_so_far{.best_step = 3, .best = {2, 1}};
  EXPECT_TRUE(best_so_far.beaten_by({1, 1}, flat));
  EXPECT_FALSE(best_so_far.beaten_by({2, 1}, flat));
}

TEST_F(BestWeights, SurviveALossAtAnyMoment) {
  learn_the_order();
  job.train.patience = 2;
  Index ticks = 0;
  for (Simulation whole(scripted(), log, 1);
       whole.coordinator() == nullptr || !whole.coordinator()->stopped(); ++ticks)
    whole.step();
  const Result expected = result_in(log);
  Index rollbacks = 0;
  // From the end, where the best weights are loaded and tested.
  for (Index moment = ticks - 1; moment > ticks / 8; moment -= 1 + (ticks - moment) / 8) {
    for (const TaskId victim : {server_id(1), worker_id(0), kScheduler}) {
      EventLog own;
      Simulation simulation(scripted(), own, 1);
      for (Index tick = 0; tick < moment; ++tick) simulation.step();
      victim == kScheduler ? simulation.restart_scheduler() : simulation.kill(victim);
      simulation.run_to_the_end();
      EXPECT_TRUE(result_in(own) == expected) << victim.name() << " at " << moment << " of " << ticks;
      rollbacks += own.rollbacks;
    }
  }
  EXPECT_GT(rollbacks, 10);
}

}  // namespace
}  // namespace congru::test
