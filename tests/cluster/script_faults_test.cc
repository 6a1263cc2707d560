#include <cstring>

#include "tests/cluster/simulated_program.h"

// Whole scripts, which decide between their loops, and never ask whether they are catching up.

namespace congru::test {
namespace {

constexpr ParameterId kAnyId = 2;
constexpr unsigned kScripts = 16;

std::string as_bytes(const Floats& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

Floats as_floats(const std::string& bytes) {
  Floats values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// As Store::evaluate and Store::once.
std::string find_value(StoreClient& client, Call::Kind kind, const std::function<std::string()>& part,
                       const std::function<std::string(const std::vector<std::string>&)>& reduce) {
  if (std::optional<std::string> known = client.ask_for_value(kind, {})) return *known;
  const Reply reply = client.give_part(part());
  return reply.value ? *reply.value : client.give_value(reduce(reply.parts), {});
}

Floats once(StoreClient& client, const std::function<Floats()>& function) {
  return as_floats(find_value(
      client, Call::kOnce, [] { return ""; }, [&](const auto& /*parts*/) { return as_bytes(function()); }));
}

// Each rank reads its share of the rows.
float evaluate(StoreClient& client, const StoreConnection& connection) {
  const auto part = [&] {
    const Range own = share(kStoreRows, connection.setup.workers, connection.rank);
    std::vector<Index> ids(own.count);
    std::iota(ids.begin(), ids.end(), own.first);
    Floats rows(2 * ids.size());
    pull(client, kTable, ids, rows);
    return as_bytes(rows);
  };
  const auto reduce = [](const std::vector<std::string>& parts) {
    const Floats all = as_floats(std::accumulate(parts.begin(), parts.end(), std::string()));
    return as_bytes({std::sin(1000 * std::accumulate(all.begin(), all.end(), 0.0F))});
  };
  return as_floats(find_value(client, Call::kEvaluate, part, reduce)).at(0);
}

Floats everything(StoreClient& client) {
  Floats values = pull_all(client);
  const std::vector<Index> ids = client.list(kAnyId, true).second;
  Floats rows(2 * ids.size());
  pull(client, kAnyId, ids, rows);
  values.insert(values.end(), rows.begin(), rows.end());
  for (const Index id : ids) values.push_back(static_cast<float>(id >> 40));
  return values;
}

class ScriptFaults : public SimulatedProgram, public testing::WithParamInterface<unsigned> {
 protected:
  // What its ranks have been told, by the call's place in the script.
  using Decisions = std::map<std::string, std::set<Floats>>;

  void run_script(StoreConnection& connection) {
    ModelInfo model_info{{{"dense", {2, 1}, Storage::kDense, 1},
                          {"table", {kStoreRows, 2}, Storage::kRows, 1},
                          {.name = "users",
                           .shape = {0, 2},
                           .storage = Storage::kRows,
                           .bound = 1,
                           .any_id = AnyId{.min_count = 2, .max_rows = 6, .max_idle_steps = 3}}}};
    if (script % 3 == 1) model_info.keep_tables_in_bf16();
    StoreClient client(connection, {std::move(model_info), train}, {});
    std::mt19937 choices(script);
    double rate = train.rate;
    float best = -2;
    for (Index epoch = 0, without_gain = 0; epoch < 4 && without_gain < 2; ++epoch) {
      const std::string place = std::to_string(epoch);
      client.set_rate(rate);
      client.enter_loop({.steps = 2 + script % 2,
                         .slices = 3,
                         .checkpoint_steps = script % 4 < 2 ? 2 : 0,
                         .checkpoint_seconds = 1e9,
                         .from_here = true,
                         .saves_first = script % 5 == 0},
                        folder(), {{"the data", "the same"}});
      while (const std::optional<Compute> work = client.next_slice()) train_slice(client, work->slice);
      const float score = evaluate(client, connection);
      decisions["score " + place].insert({score, static_cast<float>(client.steps_done())});
      if (score > best) client.save(sandbox / "best");
      without_gain = score > best ? 0 : without_gain + 1;
      rate *= score > best ? 1 : 0.5;
      best = std::max(best, score);
      change_weights(client, connection, choices() % 6);
    }
    decisions["last"].insert(once(client, [&] { return everything(client); }));
    client.load(sandbox / "best", true);
    decisions["best"].insert(once(client, [&] { return everything(client); }));
  }

  void train_slice(StoreClient& client, const Slice& slice) {
    const auto users_of = [](const Slice& own) {
      return std::vector<Index>{(own.step % 5) << 40, ((own.step + own.index) % 9) << 40};
    };
    const std::vector<Index> ids = users_of(slice);
    Floats rows(4);
    pull(client, kAnyId, ids, rows);
    hint(client, kAnyId, slice, users_of);
    for (float& value : rows) value = std::cos(value);
    client.add(kAnyId, ids, rows.data());
    compute(client, slice);
  }

  void change_weights(StoreClient& client, const StoreConnection& connection, unsigned long how) {
    Floats dense(2);
    const auto halve = [&] {
      pull(client, kDense, {}, dense);
      return dense = {dense[0] / 2, dense[1] / 2};
    };
    if (how == 0) client.assign(kDense, {}, once(client, halve).data());
    if (how == 1) client.assign(kAnyId, std::vector<Index>{0, Index{7} << 40}, Floats{1, 2, 3, 4}.data());
    if (how == 2 && connection.rank == 0) client.edit(kDense, {}, halve().data(), kWeightSlot);
    if (how == 3) client.load(sandbox / "best", true);
    if (how == 4) client.redraw({kTable, {.spread = 0.5}});
  }

  RunSpec fresh(Index ranks, Index servers, Index hosts) {
    std::filesystem::remove_all(sandbox / "best");
    decisions.clear();
    return spec(ranks, servers, hosts);
  }

  unsigned script = 0;
  Decisions decisions;
  SimulatedRank::Main main = [this](StoreConnection& connection) { run_script(connection); };
};
INSTANTIATE_TEST_SUITE_P(Seeded, ScriptFaults, testing::Range(0U, kSeedParts));

TEST_P(ScriptFaults, LeaveTheScoresAndTheBitsOfTheUndisturbedRun) {
  std::vector<Decisions> undisturbed;
  std::set<std::size_t> lengths;
  gives_hints = false;
  for (script = 0; script < kScripts; ++script) {
    Simulation(fresh(1, 1, 1), log, 0, main).run_to_the_end();
    lengths.insert(undisturbed.emplace_back(decisions).size());
  }
  gives_hints = true;
  EXPECT_GT(lengths.size(), 1) << "some scripts should stop early, and some not";
  std::map<std::string, Index> counts;
  for (const unsigned seed : seeds_of_part(GetParam(), 1)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    script = seed / kSeedParts % kScripts;
    RunSpec run = fresh(1 + seed % 3, 1 + seed % 5 % 2, 1 + seed % 7 % 3);
    if (seed % 11 < 3) run.job.cluster.tables = {16384, sandbox / "spill"};
    Trial trial(run, seed, folder() / "saves", main, 4);
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    ASSERT_EQ(decisions, undisturbed[script]) << trial.log.notes;
    expect_only_allowed_failures(trial);
    for (const char* event : {"was lost", "again from its start", "resuming"})
      counts[event] += mentions(trial.log.notes, {event}) ? 1 : 0;
    counts["rollback"] += trial.log.rollbacks;
  }
  for (const auto& [event, count] : counts) {
    fmt::print("{}: {}\n", event, count);
    EXPECT_GT(count, 0) << event;
  }
}

}  // namespace
}  // namespace congru::test
