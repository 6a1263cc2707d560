#include <csignal>

#include "base/error.h"
#include "tests/cluster/simulated_job.h"

// Single behaviours of a cluster, on the simulated network.

namespace congru::test {
namespace {

class Simulated : public SimulatedJob {
 protected:
  Simulation::Tap counting_slices() {
    return [this](const Envelope& envelope) {
      slices_of[envelope.from.task] += std::holds_alternative<Computed>(envelope.message) ? 1 : 0;
      return true;
    };
  }

  EventLog log;
  std::map<TaskId, Index> slices_of;
};

TEST_F(Simulated, LateAndRepeatedMessagesDoNotChangeWhatIsLearnt) {
  const Result expected = undisturbed();
  ASSERT_EQ(expected.figures.size(), 2 * 6 + 1);
  for (unsigned seed = 0; seed < 30; ++seed) {
    EventLog own;
    // Seventy servers leave some without any piece.
    Simulation(spec(1 + seed % 6, seed == 7 ? 70 : 1 + seed % 5), own, seed).run_to_the_end();
    EXPECT_TRUE(result_in(own) == expected) << "seed " << seed;
    EXPECT_EQ(own.losses, 0) << own.notes;
  }
}

TEST_F(Simulated, OneStaleSliceIsSynchronousTraining) {
  job.train.slices = 1;
  const Result expected = undisturbed();
  job.train.staleness = 3;
  EXPECT_TRUE(undisturbed() == expected);
  EXPECT_TRUE(undisturbed(2, 70) == expected);
}

TEST_F(Simulated, AnInterruptedEvaluationIsOwedOnResuming) {
  Simulation simulation(spec(2, 2), log, 1);
  while (!log.in_evaluation) simulation.step();
  simulation.coordinator()->interrupt(SIGINT);
  simulation.run_to_the_end();
  EXPECT_FALSE(simulation.finished());
  EXPECT_EQ(log.figures().size(), 2 * 6);

  simulation.restart_scheduler();
  simulation.run_to_the_end();
  EXPECT_TRUE(simulation.finished());
  EXPECT_EQ(log.figures().size(), 2 * 6 + 1);
}

TEST_F(Simulated, AnEarlierModelStaysUntilTheRunHasPassedItsLastEvaluation) {
  RunSpec run = spec(1, 1);
  run.model_info.test_slices = run.model_info.valid_slices;
  std::filesystem::create_directory(sandbox / "run");
  sandbox.write("run/model", "earlier");
  Simulation simulation(run, log, 1);
  bool testing = false;
  simulation.tap = [&](const Envelope& envelope) {
    const auto* compute = std::get_if<Compute>(&envelope.message);
    testing |= compute != nullptr && compute->slice.split == Split::kTest;
    return true;
  };
  while (!testing) simulation.step();
  EXPECT_EQ(read_file(sandbox / "run/model"), "earlier");
}

TEST_F(Simulated, TheLastCheckpointIsSavedAgainIfItIsDamagedBeforeTheExport) {
  const Result expected = undisturbed();
  Simulation simulation(spec(1, 1), log, 1);
  simulation.tap = [&](const Envelope& envelope) {
    if (std::holds_alternative<Save>(envelope.message) && simulation.steps_done() == 6)
      simulation.freeze(worker_id(0), 1.5);
    return true;
  };
  while (!std::filesystem::exists(sandbox / "run/step-00000006/manifest.json")) simulation.step();
  damage_newest_checkpoint(sandbox / "run");
  simulation.run_to_the_end();
  EXPECT_TRUE(mentions(log.notes, {"saving it again"}));
  EXPECT_TRUE(result_in(log) == expected);
}

TEST_F(Simulated, ASlowWorkerGetsLess) {
  job.train.steps = 20;
  Simulation simulation(spec(2, 1), log, 1);
  simulation.slow_down(worker_id(0), 20);
  simulation.tap = counting_slices();
  simulation.run_to_the_end();
  EXPECT_GT(slices_of[worker_id(1)], 3 * slices_of[worker_id(0)]);
  EXPECT_GT(slices_of[worker_id(0)], 1);
}

TEST_F(Simulated, AHostThatJoinsGetsWorkAndOneThatLeavesGivesItBack) {
  job.train.steps = 30;
  const Result expected = undisturbed();
  Simulation simulation(spec(1, 1), log, 1);
  simulation.tap = counting_slices();
  run_until(simulation, 3);
  simulation.add_host({"late"});
  run_until(simulation, 15);
  simulation.kill_host("late", 1e9);
  simulation.run_to_the_end();
  EXPECT_GT(slices_of[worker_id(1)], 10);
  EXPECT_TRUE(mentions(log.notes, {"host late gets 1 worker", "host late was lost"}));
  EXPECT_EQ(log.rollbacks, 0);
  EXPECT_TRUE(result_in(log) == expected);
}

TEST_F(Simulated, TheLastWorkerMovesWithoutARollback) {
  job.rules = {{.tasks = {"server/0"}, .hosts = {"a"}}, {.tasks = {"worker/0"}, .hosts = {"b"}}};
  Simulation simulation(spec(1, 1, 2), log, 1);
  run_until(simulation, 2);
  simulation.kill_host("b", 1e9);
  simulation.run_to_the_end();
  EXPECT_EQ(log.rollbacks, 0);
  EXPECT_TRUE(simulation.finished());
}

TEST_F(Simulated, ServersThatMustBeApartBecomeFewerWithTheHosts) {
  const Result expected = undisturbed();
  job.rules = {{.tasks = {"server/*"}, .place = Togetherness::kApart}};
  Simulation simulation(spec(3, 3, 3), log, 1);
  run_until(simulation, 5);
  simulation.kill_host("b", 1e9);
  simulation.run_to_the_end();
  EXPECT_TRUE(mentions(log.notes, {"going on with 2 workers and 2 servers on 2 hosts"}));
  EXPECT_TRUE(result_in(log) == expected);
}

TEST_F(Simulated, AJobThatNoLongerFitsWaitsForItsHostAndThenSaysWhy) {
  job.rules = {{.tasks = {"server/*"}, .hosts = {"b"}}};
  Simulation simulation(spec(2, 1, 2), log, 1);
  run_until(simulation, 2);
  simulation.kill_host("b", 30);
  run_until(simulation, 5);
  EXPECT_TRUE(mentions(log.notes, {"waiting for a host to come back"}));
  simulation.kill_host("b", 1e9);
  EXPECT_TRUE(
      mentions(message_of<Error>([&] { simulation.run_to_the_end(); }), {"no host came back", "ule 1"}));
}

TEST_F(Simulated, AFourthLossWithoutProgressEndsTheRun) {
  for (const TaskId victim : {worker_id(0), server_id(0)}) {
    EventLog own;
    Simulation simulation(spec(1, 1), own, 1);
    simulation.tap = [&](const Envelope& envelope) {
      const auto* compute = std::get_if<Compute>(&envelope.message);
      if (compute != nullptr && compute->slice == Slice{Split::kTrain, 3, 0}) simulation.kill(victim);
      return true;
    };
    EXPECT_TRUE(mentions(message_of<Error>([&] { simulation.run_to_the_end(); }),
                         {victim.name(), "recovered 3 times"}));
    EXPECT_EQ(own.losses, 4);
  }
}

class SimulatedLargeTable : public SimulatedJob {
 protected:
  SimulatedLargeTable() : SimulatedJob(2000, 4000) {}
};

TEST_F(SimulatedLargeTable, IsPulledInPartsForAnEvaluation) {
  EventLog log;
  Simulation simulation(spec(1, 1), log, 1);
  Index largest = 0;
  simulation.tap = [&](const Envelope& envelope) {
    if (const auto* weights = std::get_if<Weights>(&envelope.message)) {
      for (const Payload& rows : weights->tables)
        largest = std::max(largest, std::ssize(rows.bytes) / kFloatBytes);
    }
    return true;
  };
  simulation.run_to_the_end();
  ASSERT_GT(corpus.lexicon.inputs.size(), 3000);
  EXPECT_EQ(largest, 2048 * job.model.hidden);
}

TEST_F(SimulatedLargeTable, KeepsItsBitsWhenItsRowsTravelInParts) {
  job.model = {.embedding = 600, .hidden = 4, .samples = 6};
  job.train = {.batch = 40, .length = 60, .steps = 2, .rate = 0.1, .slices = 2};
  const Result expected = undisturbed();
  for (const Index servers : {1, 2}) {
    EventLog log;
    Simulation simulation(spec(2, servers), log, 1);
    Index later_parts = 0;
    simulation.tap = [&](const Envelope& envelope) {
      const auto* push = std::get_if<Push>(&envelope.message);
      const auto* rows = push != nullptr ? std::get_if<RowValues>(&push->parts.front()) : nullptr;
      return rows == nullptr || rows->part == 0 || ++later_parts != 1;
    };
    simulation.run_to_the_end();
    EXPECT_TRUE(result_in(log) == expected) << servers;
    EXPECT_EQ(log.losses, 1);
  }
}

// Here weights and gradients take several messages, so a worker can go forward early, or be lost between two.
TEST_F(SimulatedLargeTable, KeepsItsBitsWhenDenseAndOneOfASlicesPushesIsLost) {
  job.model = {.embedding = 48, .hidden = 48, .dropout = 0.2, .sparse = false};
  job.train.steps = 3;
  const Result expected = undisturbed();
  for (unsigned seed = 0; seed < 6; ++seed) {
    EventLog log;
    Simulation simulation(spec(2, 1 + seed % 2), log, seed);
    Index pushes = 0;
    Index early_parts = 0;
    simulation.tap = [&](const Envelope& envelope) {
      const auto* weights = std::get_if<Weights>(&envelope.message);
      early_parts += weights != nullptr && !weights->last ? 1 : 0;
      return !std::holds_alternative<Push>(envelope.message) || ++pushes != 8 + seed;
    };
    simulation.run_to_the_end();
    EXPECT_TRUE(result_in(log) == expected) << "seed " << seed;
    EXPECT_GT(early_parts, 0);
    EXPECT_EQ(log.losses, 1);
  }
}

}  // namespace
}  // namespace congru::test
