#include <cmath>
#include <numeric>

#include "library/store_client.h"
#include "tests/cluster/trial.h"

// Users' own programs on the simulated network, with the real client in each rank.

namespace congru::test {
namespace {

using Floats = std::vector<float>;

constexpr ParameterId kDense = 0;
constexpr ParameterId kTable = 1;
constexpr Index kStoreRows = 12;
constexpr Index kSlices = 5;

void pull(StoreClient& client, ParameterId parameter, std::optional<Ids> rows, std::span<float> out) {
  const StoreClient::Wanted wanted{parameter, rows, out.data()};
  client.pull({&wanted, 1});
}

Floats pull_all(StoreClient& client) {
  Floats values(2 + kStoreRows * 2);
  pull(client, kDense, {}, values);
  pull(client, kTable, {}, std::span(values).subspan(2));
  return values;
}

class SimulatedProgram : public testing::Test {
 protected:
  StoreClient open(StoreConnection& connection, bool for_loop = true) const {
    const auto start = std::make_shared<const Floats>(Floats{0.5F, -1});
    StoreClient::StartingValues values;
    if (connection.rank == 0 && !train.optimizer.is_plain_sum()) values[kDense] = start;
    const float bound = train.optimizer.is_plain_sum() ? 0 : 1;
    return {connection,
            {{{{"dense", {2, 1}}, {"table", {kStoreRows, 2}, Storage::kRows, bound}}}, train, for_loop},
            values};
  }

  // Two loops, a change of the rate between them, and a look at the weights after each.
  void train_model(StoreConnection& connection) {
    StoreClient client = open(connection);
    for (const Index until : {3, 7}) {
      if (until == 7 && connection.rank == 0) client.set_rate(0.05);
      client.enter_loop({until, kSlices, 2, 1e9}, folder());
      while (const std::optional<Slice> slice = client.next_slice()) compute(client, *slice);
      if (connection.rank != 0 || client.catching_up()) continue;
      const Floats values = pull_all(client);
      seen[until].insert(values);
    }
    client.barrier();
  }

  static void compute(StoreClient& client, const Slice& slice) {
    const std::vector<Index> ids{slice.index, (slice.step * 5 + slice.index) % kStoreRows,
                                 slice.step % kStoreRows};
    Floats dense(2);
    Floats rows(ids.size() * 2);
    pull(client, kTable, ids, rows);
    pull(client, kDense, {}, dense);
    for (float& value : rows) value = std::sin(value * dense[0] + static_cast<float>(slice.index));
    dense = {std::reduce(rows.begin(), rows.end()), dense[0] - dense[1]};
    client.add(kTable, ids, rows.data());
    if (slice.index != 2) client.add(kDense, {}, dense.data());
    if (slice.step == 6) client.set_rate(0.01 * static_cast<double>(1 + slice.index));
    client.step({1 + slice.index});
  }

  // A value of its own for every dense element and every row. So all stay equal, unless a part of it is
  // applied.
  void push_evenly(StoreClient& client) {
    const Floats values(kStoreRows * 2, static_cast<float>(++pushes));
    for (const ParameterId parameter : {kDense, kTable}) client.add(parameter, {}, values.data());
    client.step({0});
  }

  RunSpec spec(Index ranks, Index servers, Index hosts = 1) {
    std::filesystem::remove_all(folder());
    seen.clear();
    const Job job{.cluster = {.workers = ranks,
                              .servers = servers,
                              .timeout_seconds = timeout_seconds,
                              .launcher = Launcher::kSsh}};
    std::vector<Host> all;
    while (std::ssize(all) < hosts) all.push_back({std::string(1, static_cast<char>('a' + all.size()))});
    return {.job = job, .plan = place(job, {}, all).plan.value(), .program_folder = Path()};
  }
  Path folder() const { return sandbox / "store"; }

  Floats undisturbed() {
    EventLog own;
    Simulation(spec(1, 1), own, 0, model).run_to_the_end();
    expected = seen;
    return *seen.at(7).begin();
  }
  // A run that was resumed after the first loop does not look at that one's weights.
  bool saw_the_undisturbed_weights() const {
    return seen.contains(7) && std::ranges::all_of(seen, [&](const auto& entry) {
             return entry.second == expected.at(entry.first);
           });
  }

  Sandbox sandbox;
  TrainSpec train{.rate = 0.1, .clip = 0.5};
  SimulatedRank::Main model = [this](StoreConnection& connection) { train_model(connection); };
  std::map<Index, std::set<Floats>> seen;  // By step.
  std::map<Index, std::set<Floats>> expected;
  double timeout_seconds = 2;
  Index pushes = 0;
  EventLog log;
};

class ProgramFaults : public SimulatedProgram, public testing::WithParamInterface<unsigned> {
 protected:
  static std::vector<unsigned> seeds(unsigned one_in) { return seeds_of_part(GetParam(), one_in); }
  RunSpec cluster_for(unsigned seed) { return spec(1 + seed / 4 % 4, 1 + seed / 16 % 3, 1 + seed % 7 % 3); }

  // Until a rank has reached its loop, nobody knows that the program can recover.
  static void expect_only_allowed_failures(const Trial& trial) {
    for (const std::string& failure : trial.failures) {
      // Or the rank's last message was lost.
      EXPECT_TRUE(failure.starts_with("at the start") ||
                  mentions(failure, {"exited while its Store was open"}) ||
                  (mentions(failure, {"recovered 3 times"}) && !trial.only(Fault::kFreezeWorker)))
          << failure << "\n"
          << trial.log.notes;
    }
  }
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
      StoreClient client = open(connection, false);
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
    StoreClient client = open(connection, false);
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
    while (const std::optional<Slice> slice = client.next_slice()) {
      if (*slice == Slice{Split::kTrain, 2, 3}) throw Error("bad data");
      compute(client, *slice);
    }
  });
  EXPECT_TRUE(
      mentions(message_of<Error>([&] { simulation.run_to_the_end(); }), {"bad data", "recovered 3 times"}));
}

TEST_F(SimulatedProgram, AStepOutsideALoopEndsRecovery) {
  Simulation simulation(spec(2, 1), log, 1, [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    client.enter_loop({2, kSlices, 0, 1e9}, "");
    while (const std::optional<Slice> slice = client.next_slice()) compute(client, *slice);
    for (;;) client.step({1});
  });
  while (simulation.steps_done() < 4) simulation.step();
  simulation.kill(worker_id(1));
  EXPECT_TRUE(mentions(message_of<Error>([&] { simulation.run_to_the_end(); }), {"worker/1", "killed"}));
  EXPECT_EQ(log.losses, 0);
}

}  // namespace
}  // namespace congru::test
