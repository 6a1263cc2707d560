#include "tests/cluster/simulated_program.h"

namespace congru::test {
namespace {

class ProgramFaults : public SimulatedProgram, public testing::WithParamInterface<unsigned> {
 protected:
  static std::vector<unsigned> seeds(unsigned one_in) { return seeds_of_part(GetParam(), one_in); }
  RunSpec cluster_for(unsigned seed) { return spec(1 + seed / 4 % 4, 1 + seed / 16 % 3, 1 + seed % 7 % 3); }
};
INSTANTIATE_TEST_SUITE_P(Seeded, ProgramFaults, testing::Range(0U, kSeedParts));

TEST_P(ProgramFaults, LeaveTheBitsOfTheUndisturbedRun) {
  undisturbed();
  Index losses = 0;
  Index rollbacks = 0;
  Index restarts = 0;
  Index damaged = 0;
  Index failures = 0;
  for (const unsigned seed : seeds(1)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RunSpec run = cluster_for(seed);
    Trial trial(run, seed, folder() / "saves", model);
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    ASSERT_TRUE(saw_the_undisturbed_weights()) << trial.log.notes;
    expect_only_allowed_failures(trial);
    losses += trial.log.losses;
    rollbacks += trial.log.rollbacks;
    restarts += mentions(trial.log.notes, {"again from its start"}) ? 1 : 0;
    damaged += mentions(trial.log.notes, {"is damaged"}) ? 1 : 0;
    failures += std::ssize(trial.failures);
  }
  fmt::print(
      "{} seeds: {} lost tasks, {} rollbacks, {} restarts of all ranks, {} damaged checkpoints found, {} "
      "clean failures\n",
      seeds(1).size(), losses, rollbacks, restarts, damaged, failures);
  EXPECT_GT(std::min({rollbacks, restarts, damaged}), 0);
  EXPECT_LT(failures, std::ssize(seeds(5)));
}

TEST_P(ProgramFaults, LeaveNoSliceHalfAppliedEvenIfItsSecondAttemptDiffers) {
  train = {.optimizer = {OptimizerKind::kAdd}};
  const auto program = [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    client.enter_loop({6, kSlices, 2, 1e9}, folder());
    while (client.next_slice()) push_evenly(client);
    const Floats values = pull_all(client);
    seen[client.steps_done()].insert(values);
  };
  for (const unsigned seed : seeds(4)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    train.staleness = seed / 4 % 2;
    pushes = 0;
    const RunSpec run = spec(1 + seed / 8 % 3, 2, 1 + seed % 7 % 3);
    Trial trial(run, seed, folder() / "saves", program);
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    expect_only_allowed_failures(trial);
    for (const Floats& values : seen.at(6)) {
      EXPECT_GE(values[0], 30 * 31 / 2);
      EXPECT_EQ(values, Floats(values.size(), values[0])) << trial.log.notes;
    }
  }
}

// The other two ranks survive the signal, and go on.
TEST_F(SimulatedProgram, ARankThatDiesInMidPushAfterASignalHasNoneOfItApplied) {
  timeout_seconds = 20;
  train = {.optimizer = {OptimizerKind::kAdd}};
  for (unsigned seed = 0; seed < 20; ++seed) {
    Simulation simulation(spec(3, 2), log, seed, [&](StoreConnection& connection) {
      StoreClient client = open(connection);
      const Floats values(kStoreRows * 2, connection.rank == 1 ? 100 : 1);
      for (int step = 0; step < 4; ++step) {
        for (const ParameterId parameter : {kDense, kTable}) client.add(parameter, {}, values.data());
        client.step({0});
      }
      const Floats result = pull_all(client);
      seen[4].insert(result);
    });
    bool in_mid_push = false;
    simulation.tap = [&](const Envelope& envelope) {
      const auto* push = std::get_if<Push>(&envelope.message);
      in_mid_push |= push != nullptr && push->step == 3 && envelope.from.task == worker_id(1) &&
                     envelope.to.task == server_id(1);
      // Its report reaches the scheduler with even seeds, and its push reaches only server/0.
      return !in_mid_push || envelope.from.task != worker_id(1) ||
             (envelope.to.task == kScheduler && seed % 2 == 0);
    };
    simulation.handle_signals();
    while (!in_mid_push) simulation.step();
    for (int wait = 0; wait < 30; ++wait) simulation.step();
    simulation.coordinator()->interrupt(SIGTERM);
    simulation.kill(worker_id(1));
    simulation.run_to_the_end();
    EXPECT_EQ(seen[4], std::set{Floats(2 + kStoreRows * 2, 2 * 100 + 4 * 2)}) << "seed " << seed << "\n"
                                                                              << log.notes;
  }
}

TEST_F(SimulatedProgram, AnExitThatOvertakesTheRanksLastReportDoesNoHarm) {
  timeout_seconds = 20;
  train = {.optimizer = {OptimizerKind::kAdd}};
  Simulation simulation(spec(2, 1), log, 1, [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    for (int step = 0; step < 3; ++step) {
      client.add(kDense, {}, Floats{4, 4}.data());
      client.step({2});
    }
    const Floats result = pull_all(client);
    seen[3].insert(result);
  });
  std::optional<Envelope> report;
  simulation.tap = [&](const Envelope& envelope) {
    if (std::holds_alternative<Computed>(envelope.message) && envelope.from.task == worker_id(1))
      report = envelope;
    return !report || envelope.from.task != worker_id(1) || envelope.to.task != kScheduler;
  };
  simulation.handle_signals();
  while (!report) simulation.step();
  for (int wait = 0; wait < 30; ++wait) simulation.step();
  Coordinator& coordinator = *simulation.coordinator();
  coordinator.interrupt(SIGTERM);
  coordinator.receive({RoleKind::kAgent, 1}, Exited{report->from, "it exited", Exited::kSucceeded});
  coordinator.receive(worker_id(1), report->message);
  simulation.run_to_the_end();
  // Each step adds the mean, which is right only if the sum and the count agree on who took part.
  ASSERT_EQ(seen[3].size(), 1) << log.notes;
  EXPECT_EQ(seen[3].begin()->front(), 3 * 2);
  EXPECT_FALSE(mentions(log.notes, {"error"}));
}

TEST_F(SimulatedProgram, RanksMoveWhenTheirHostIsLostWithoutARollback) {
  undisturbed();
  RunSpec run = spec(3, 1, 2);
  run.job.rules = {{.tasks = {"server/0"}, .hosts = {"a"}}};
  run.plan = place(run.job, {}, run.plan.hosts).plan.value();
  Simulation simulation(run, log, 1, model);
  while (simulation.steps_done() < 4) simulation.step();
  simulation.kill_host("b", 1e9);
  simulation.run_to_the_end();
  EXPECT_TRUE(mentions(log.notes, {"going on with 3 workers and 1 server on 1 host"}));
  EXPECT_FALSE(mentions(log.notes, {"again from its start"}));
  EXPECT_EQ(log.rollbacks, 0);
  EXPECT_TRUE(saw_the_undisturbed_weights());
}

TEST_F(SimulatedProgram, GoesOnWithFewerRanksIfTheHostsThatAreLeftCannotHoldAll) {
  undisturbed();
  RunSpec run = spec(3, 1, 3);
  run.job.rules = {{.tasks = {"worker/*"}, .place = Togetherness::kApart}};
  run.plan = place(run.job, {}, run.plan.hosts).plan.value();
  Simulation simulation(run, log, 1, model);
  while (simulation.steps_done() < 5) simulation.step();
  simulation.kill_host("c", 1e9);
  simulation.run_to_the_end();
  EXPECT_TRUE(mentions(log.notes, {"going on with 2 workers", "again from its start", "resuming"}));
  EXPECT_TRUE(saw_the_undisturbed_weights());
}

TEST_F(SimulatedProgram, GoesOnIfItsRanksMustChangePlacesWithEachOther) {
  undisturbed();
  RunSpec run = spec(2, 3, 3);
  run.job.rules = {{.tasks = {"server/*"}, .place = Togetherness::kApart},
                   {.tasks = {"worker/0"}, .hosts = {"c", "a"}},
                   {.tasks = {"worker/*"}, .place = Togetherness::kApart}};
  Job first = run.job;
  first.rules.insert(first.rules.end(),
                     {{.tasks = {"worker/0"}, .hosts = {"c"}}, {.tasks = {"worker/1"}, .hosts = {"a"}}});
  run.plan = place(first, {}, run.plan.hosts).plan.value();
  Simulation simulation(run, log, 1, model);
  while (simulation.steps_done() < 5) simulation.step();
  simulation.kill_host("c", 1e9);
  simulation.run_to_the_end();
  EXPECT_TRUE(mentions(log.notes, {"going on with 2 workers and 2 servers", "placed anew"}));
  EXPECT_TRUE(saw_the_undisturbed_weights());
}

TEST_F(SimulatedProgram, ASliceThatAlwaysFailsEndsTheRun) {
  Simulation simulation(spec(2, 1), log, 1, [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    client.enter_loop({9, kSlices, 0, 1e9}, "");
    while (const std::optional<Compute> work = client.next_slice()) {
      if (work->slice == Slice{Split::kTrain, 2, 3}) throw Error("bad data");
      compute(client, work->slice);
    }
  });
  EXPECT_TRUE(
      mentions(message_of<Error>([&] { simulation.run_to_the_end(); }), {"bad data", "recovered 3 times"}));
}

TEST_F(SimulatedProgram, AStepOutsideALoopEndsRecovery) {
  Simulation simulation(spec(2, 1), log, 1, [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    client.enter_loop({2, kSlices, 0, 1e9}, "");
    while (const std::optional<Compute> work = client.next_slice()) compute(client, work->slice);
    for (;;) client.step({1});
  });
  while (simulation.steps_done() < 4) simulation.step();
  simulation.kill(worker_id(1));
  EXPECT_TRUE(mentions(message_of<Error>([&] { simulation.run_to_the_end(); }), {"worker/1", "killed"}));
  EXPECT_EQ(log.losses, 0);
}

}  // namespace
}  // namespace congru::test
