#include "tests/cluster/simulated_program.h"

// What a rank's pulls cost, on the simulated network.

namespace congru::test {
namespace {

constexpr Index kRows = 4000;
constexpr Index kSteps = 8;

class Prefetching : public SimulatedProgram {
 protected:
  // Of the rank's messages with the servers.
  struct Counts {
    std::map<Index, Index> late_pulls;   // For rows, by step.
    std::map<Index, Index> dense_pulls;  // By step.
    std::map<Index, Index> rows_again;   // By step.
  };

  // Ten ids are the same in every step, and ninety are new.
  static std::vector<Index> rows_of(Index step, Index slice) {
    std::vector<Index> ids(100);
    std::iota(ids.begin(), ids.begin() + 10, 0);
    std::iota(ids.begin() + 10, ids.end(), 100 * (4 * step + slice));
    return ids;
  }

  void run_rank(StoreConnection& connection, Index slices) {
    StoreClient client(connection, {{{{"dense", {2, 1}}, {"table", {kRows, 1}, Storage::kRows, 1}}}, train},
                       {});
    client.enter_loop({kSteps, slices, 0, 1e9}, "");
    while (const std::optional<Compute> work = client.next_slice()) {
      const auto [split, step, index] = work->slice;
      const std::vector<Index> ids = rows_of(step, index);
      const std::vector<Index> next = index + 1 < slices ? rows_of(step, index + 1) : rows_of(step + 1, 0);
      Floats dense(2);
      Floats rows(ids.size());
      pull(client, kDense, {}, dense);
      pull(client, kTable, ids, rows);
      const Wanted hint{kTable, next};
      if (gives_hints) client.prefetch({&hint, 1});
      pulled.insert(pulled.end(), rows.begin(), rows.end());
      if (step == 3) client.edit(kTable, Ids(next).last(1), Floats{9}.data(), kWeightSlot);
      client.add(kTable, ids, rows.data());
      client.step({});
    }
  }

  Counts counts_with(Index slices) {
    Counts counts;
    std::map<Index, Index> step_of_ticket;
    pulled.clear();
    Simulation simulation(spec(1, 2), log, 1,
                          [&](StoreConnection& connection) { run_rank(connection, slices); });
    simulation.tap = [&](const Envelope& envelope) {
      if (const auto* pull = std::get_if<Pull>(&envelope.message)) {
        step_of_ticket[pull->ticket] = pull->step;
        if (!pull->tables.empty() && !pull->is_prefetch) ++counts.late_pulls[pull->step];
        if (pull->dense) ++counts.dense_pulls[pull->step];
      } else if (const auto* weights = std::get_if<Weights>(&envelope.message)) {
        for (const ChangedRows& rows : weights->changed)
          counts.rows_again[step_of_ticket.at(weights->ticket)] += std::ssize(rows.places);
      }
      return true;
    };
    simulation.run_to_the_end();
    return counts;
  }

  Floats pulled;
};

TEST_F(Prefetching, AStepWaitsOnlyForTheRowsThatTheStepBeforeHasChanged) {
  for (const Index slices : {1, 3}) {
    gives_hints = false;
    EXPECT_EQ(counts_with(slices).late_pulls.size(), kSteps);
    const Floats without_hints = pulled;
    gives_hints = true;
    Counts counts = counts_with(slices);
    EXPECT_EQ(pulled, without_hints);
    EXPECT_EQ(counts.late_pulls.size(), 1);
    for (Index step = 2; step <= kSteps; ++step)
      EXPECT_EQ(counts.rows_again[step], step == 4 ? 11 : 10) << step;
  }
}

TEST_F(Prefetching, ARankGetsTheDenseWeightsOnceAStepWithAnyNumberOfSlices) {
  const Counts one = counts_with(1);
  EXPECT_EQ(one.dense_pulls.size(), kSteps);
  EXPECT_EQ(counts_with(4).dense_pulls, one.dense_pulls);
}

TEST_F(Prefetching, SeveralPullsAreOnTheirWayAtOnceAndPushesGoOnMeanwhile) {
  Index most_at_once = 0;
  Floats rows(6);
  const SimulatedRank::Main main = [&](StoreConnection& connection) {
    StoreClient client = open(connection);
    const std::vector<Index> ids{3, 1, 3};
    Index under_way = 0;
    for (Index at = 0; at < 3; ++at) {
      ++under_way;
      client.begin_pull({{kTable, Ids(ids).subspan(at, 1), std::span(rows).subspan(2 * at, 2)}},
                        [&] { --under_way; });
    }
    client.add(kDense, {}, Floats{1, 1}.data());
    most_at_once = under_way;
    // This one reads what the first pull writes.
    client.add(kTable, Ids(ids).first(1), rows.data());
    EXPECT_NE(rows[0], 0);
    client.step({});
    EXPECT_EQ(under_way, 0);
    client.await_own_steps();
  };
  Simulation(spec(1, 2), log, 1, main).run_to_the_end();
  EXPECT_EQ(most_at_once, 3);
  EXPECT_EQ(rows[0], rows[4]);
}

}  // namespace
}  // namespace congru::test
