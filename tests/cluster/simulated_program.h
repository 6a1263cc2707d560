#pragma once

#include <cmath>
#include <numeric>

#include "library/store_client.h"
#include "tests/cluster/trial.h"

// Users' own programs on the simulated network, with the real client in each rank.

namespace congru::test {

using Floats = std::vector<float>;

constexpr ParameterId kDense = 0;
constexpr ParameterId kTable = 1;
constexpr Index kStoreRows = 12;
constexpr Index kSlices = 5;

inline void pull(StoreClient& client, ParameterId parameter, std::optional<Ids> rows, std::span<float> out) {
  client.pull({{parameter, rows, out}});
}

inline Floats pull_all(StoreClient& client) {
  Floats values(2 + kStoreRows * 2);
  pull(client, kDense, {}, std::span(values).first(2));
  pull(client, kTable, {}, std::span(values).subspan(2));
  return values;
}

class SimulatedProgram : public testing::Test {
 protected:
  StoreClient open(StoreConnection& connection) const {
    const auto start = std::make_shared<const Floats>(Floats{0.5F, -1});
    StoreClient::StartingValues values;
    if (connection.rank == 0 && !train.optimizer.is_plain_sum()) values[kDense] = start;
    const float bound = train.optimizer.is_plain_sum() ? 0 : 1;
    return {connection,
            {{{{"dense", {2, 1}}, {"table", {kStoreRows, 2}, Storage::kRows, bound}}}, train},
            values};
  }

  // Two loops, a change of the rate between them, and a look at the weights after each.
  void train_model(StoreConnection& connection) {
    StoreClient client = open(connection);
    for (const Index until : {3, 7}) {
      if (until == 7 && connection.rank == 0) client.set_rate(0.05);
      client.enter_loop({until, kSlices, 2, 1e9}, folder());
      while (const std::optional<Compute> work = client.next_slice()) compute(client, work->slice);
      if (connection.rank != 0 || client.catching_up()) continue;
      const Floats values = pull_all(client);
      seen[until].insert(values);
    }
    client.barrier();
  }

  static std::vector<Index> ids_of(const Slice& slice) {
    return {slice.index, (slice.step * 5 + slice.index) % kStoreRows, slice.step % kStoreRows};
  }

  // With `gives_hints`, for the slices that may come next. Many are wrong, or have more ids than are pulled.
  void hint(StoreClient& client, ParameterId table, const Slice& slice, const auto& ids_of) {
    for (const Slice next :
         {Slice{Split::kTrain, slice.step + 1, static_cast<Index>(hints_random() % 2) * slice.index},
          Slice{Split::kTrain, slice.step, slice.index + 1}}) {
      std::vector<Index> ids = ids_of(next);
      ids.resize(ids.size() + hints_random() % 3 - 1, 7);
      const Wanted wanted{table, ids};
      if (gives_hints && hints_random() % 5 > 0) client.prefetch({&wanted, 1});
    }
  }

  void compute(StoreClient& client, const Slice& slice) {
    const std::vector<Index> ids = ids_of(slice);
    Floats dense(2);
    Floats rows(ids.size() * 2);
    pull(client, kTable, ids, rows);
    pull(client, kDense, {}, dense);
    hint(client, kTable, slice, ids_of);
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
    hints_random.seed();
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
    gives_hints = false;
    Simulation(spec(1, 1), own, 0, model).run_to_the_end();
    gives_hints = true;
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
  bool gives_hints = true;
  std::minstd_rand hints_random;
  EventLog log;
};

inline void expect_only_allowed_failures(const Trial& trial) {
  for (const std::string& failure : trial.failures) {
    // Before the ranks have declared, one that is cut off looks like one that has a fault.
    EXPECT_TRUE((failure.starts_with("at the start") && mentions(failure, {"worker/"}) &&
                 !trial.only(Fault::kKillWorker)) ||
                mentions(failure, {"exited while its Store was open"}) ||
                (mentions(failure, {"recovered 3 times"}) && !trial.only(Fault::kFreezeWorker)))
        << failure << "\n"
        << trial.log.notes;
  }
}

}  // namespace congru::test
