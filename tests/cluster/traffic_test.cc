#include "tests/cluster/simulated_job.h"

// What travels between workers and servers, on the simulated network.

namespace congru::test {
namespace {

class Traffic : public SimulatedJob {
 protected:
  struct Counts {
    Index pushed_bytes = 0;  // Of dense pieces, as is the next.
    Index pulled_bytes = 0;
    Index empty_messages = 0;
  };

  static void count(const Message& message, Counts& counts) {
    if (const auto* push = std::get_if<Push>(&message)) {
      Index bytes = 0;
      for (const Gradient& part : push->parts) {
        const auto* piece = std::get_if<PieceValues>(&part);
        if (piece != nullptr) counts.pushed_bytes += std::ssize(piece->values.bytes);
        bytes += std::visit([](const auto& either) { return std::ssize(either.values.bytes); }, part);
      }
      counts.empty_messages += bytes == 0 ? 1 : 0;
    } else if (const auto* pull = std::get_if<Pull>(&message)) {
      counts.empty_messages += !pull->dense && pull->tables.empty() ? 1 : 0;
    } else if (const auto* weights = std::get_if<Weights>(&message)) {
      for (const PieceValues& piece : weights->pieces) counts.pulled_bytes += std::ssize(piece.values.bytes);
    }
  }

  Counts counts_on(Index workers, Index servers) {
    Counts counts;
    EventLog log;
    Simulation simulation(spec(workers, servers), log, 1);
    simulation.tap = [&](const Envelope& envelope) {
      count(envelope.message, counts);
      return true;
    };
    simulation.run_to_the_end();
    return counts;
  }

  // Runs to the end. Each slice needs its rows of the embedding once, and any more were wrong guesses.
  static Index pulls_for_nothing(Simulation& simulation) {
    Index count = 0;
    simulation.tap = [&](const Envelope& envelope) {
      const auto* const pull = std::get_if<Pull>(&envelope.message);
      count += pull != nullptr && std::ranges::count(pull->tables, 0, &RowIds::table) > 0 ? 1 : 0;
      count -= std::holds_alternative<Compute>(envelope.message) ? 1 : 0;
      return true;
    };
    simulation.run_to_the_end();
    return count;
  }

  Traffic() { job.model.hidden = 40; }
};

TEST_F(Traffic, EveryWireFormatGivesTheSameBitsOnAnyClusterAndLearnsNearlyTheSame) {
  job.train.slices = 7;
  job.train.rate = 0.01;
  const double exact = undisturbed().figures.back();
  for (const auto& [gradients, weights] : {std::pair(Wire::kFp32, Wire::kFp32),
                                           {Wire::kBf16, Wire::kFp32},
                                           {Wire::kInt8, Wire::kFp32},
                                           {Wire::kInt8, Wire::kBf16}}) {
    job.cluster.wire = gradients;
    job.cluster.weights_wire = weights;
    const Result expected = undisturbed();
    EXPECT_EQ(expected.figures.back() == exact, gradients == Wire::kFp32);
    EXPECT_NEAR(expected.figures.back(), exact, 0.02 * exact);
    for (const auto& [workers, servers] : {std::pair(1, 1), {2, 5}, {3, 2}, {7, 3}})
      EXPECT_TRUE(undisturbed(workers, servers) == expected)
          << workers << " workers, " << servers << " servers";
  }
}

TEST_F(Traffic, LossyFormatsMoveFewerBytes) {
  job.train.slices = 3;
  const Counts whole = counts_on(3, 2);
  job.cluster.wire = job.cluster.weights_wire = Wire::kBf16;
  const Counts halved = counts_on(3, 2);
  EXPECT_EQ(2 * halved.pushed_bytes, whole.pushed_bytes);
  EXPECT_LT(halved.pulled_bytes, 0.6 * static_cast<double>(whole.pulled_bytes));
  job.cluster.wire = Wire::kInt8;
  EXPECT_LT(counts_on(3, 2).pushed_bytes, 0.26 * static_cast<double>(whole.pushed_bytes));
}

TEST_F(Traffic, AWorkerWithFourSlicesPushesOnceAndSendsNothingEmpty) {
  job.train.slices = 2;
  const Counts one_each = counts_on(2, 5);
  job.train.slices = 8;
  const Counts four_each = counts_on(2, 5);
  EXPECT_EQ(four_each.pushed_bytes, one_each.pushed_bytes);
  EXPECT_EQ(four_each.empty_messages, 0);
}

TEST_F(Traffic, WorkersBeginWithDifferentServersAndAskForTheNextWeightsEarly) {
  job.train.slices = 3;
  EventLog log;
  Simulation simulation(spec(3, 3), log, 1);
  std::map<TaskId, TaskId> first_pushed_to;
  std::map<TaskId, Index> step_given;
  Index early_pulls = 0;
  Index repeating_slices = 0;
  simulation.tap = [&](const Envelope& envelope) {
    if (std::holds_alternative<Push>(envelope.message))
      first_pushed_to.try_emplace(envelope.from.task, envelope.to.task);
    if (const auto* compute = std::get_if<Compute>(&envelope.message)) {
      step_given[envelope.to.task] = compute->slice.step;
      repeating_slices += compute->run_repeats ? 1 : 0;
    }
    const auto* pull = std::get_if<Pull>(&envelope.message);
    early_pulls +=
        pull != nullptr && !pull->is_prefetch && pull->step > step_given[envelope.from.task] ? 1 : 0;
    return true;
  };
  simulation.run_to_the_end();
  for (Index rank = 0; rank < 3; ++rank)
    EXPECT_EQ(first_pushed_to.at(worker_id(rank)), server_id((rank + 1) % 3));
  // After three steps, the network's random delays may make a worker seem too slow for a slice.
  EXPECT_GE(repeating_slices, 3 * 3);
  EXPECT_EQ(early_pulls, 3 * repeating_slices);
}

TEST_F(Traffic, AMeasurementOfTrafficKeepsASlowWorkerAndPullsEarlyInEveryStep) {
  job.train.slices = 3;
  job.train.checkpoint_steps.reset();
  RunSpec run = spec(3, 1);
  run.model_info.valid_slices = 0;
  run.keeps_results = false;
  run.traffic_only = true;
  EventLog log;
  Simulation simulation(run, log, 1);
  simulation.slow_down(worker_id(0), 50);
  std::map<TaskId, Index> step_given;
  Index early_pulls = 0;
  simulation.tap = [&](const Envelope& envelope) {
    if (const auto* compute = std::get_if<Compute>(&envelope.message)) {
      step_given[envelope.to.task] = compute->slice.step;
      EXPECT_EQ(compute->slice.index, envelope.to.task.rank);
    }
    const auto* pull = std::get_if<Pull>(&envelope.message);
    early_pulls +=
        pull != nullptr && !pull->is_prefetch && pull->step > step_given[envelope.from.task] ? 1 : 0;
    return true;
  };
  simulation.run_to_the_end();
  EXPECT_EQ(early_pulls, 3 * job.train.steps.value());
}

// These two tests allow wasted pulls for a tenth of the 320 slices.
TEST_F(Traffic, WorkersSeldomPullForNothingWhileOneIsTooSlowToGetSlices) {
  job.train.slices = 4;
  job.train.steps = 80;
  for (const Index rank : {0, 3}) {
    EventLog log;
    Simulation simulation(spec(4, 1), log, 1);
    simulation.slow_down(worker_id(rank), 50);
    EXPECT_LE(pulls_for_nothing(simulation), 32) << "worker " << rank;
  }
}

TEST_F(Traffic, WorkersSeldomPullForNothingAfterOneIsLost) {
  job.train.slices = 4;
  job.train.steps = 80;
  job.rules = {{.tasks = {"worker/*"}, .place = Togetherness::kApart},
               {.tasks = {"server/0"}, .hosts = {"a"}}};
  EventLog log;
  Simulation simulation(spec(4, 1, 4), log, 1);
  run_until(simulation, 2);
  simulation.kill_host("b", 1e9);
  EXPECT_LE(pulls_for_nothing(simulation), 32);
  EXPECT_TRUE(mentions(log.notes, {"host b was lost"}));
}

}  // namespace
}  // namespace congru::test
