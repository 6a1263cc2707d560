#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "ops/devices.h"
#include "saves/saved_folder.h"
#include "saves/top_rows.h"
#include "scheduler/checkpoint_writer.h"
#include "server/shard_files.h"
#include "server/starting_weights.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

constexpr Index kFixedRows = 40'000;
constexpr Index kIdFactor = -977;

// Shards without a network, which save when the real writer tells them to.
class Shards final : public Outbox {
 public:
  Shards(const ModelInfo& model_info, Index count, const SavedFiles& files = {},
         const TableLimits& limits = {})
      : layout_(model_info, count) {
    for (Index rank = 0; rank < count; ++rank) {
      Shard& shard =
          shards_.emplace_back(*cpu_, layout_, layout_.pieces_of_shard(rank), ShardOptions{.limits = limits});
      files.empty() ? initialize_weights(shard, 1) : load_shard(shard, files);
    }
  }

  // The same on any number of shards.
  void update(Index step, Index rows) {
    std::mt19937 random(step);
    for (ParameterId table = 1; table < layout_.parameter_count(); ++table) {
      for (Index count = 0; count < rows; ++count) {
        const auto drawn = static_cast<Index>(random() % (table == 3 ? 900 : kFixedRows));
        const Index id = table == 1 ? drawn : drawn * kIdFactor;
        const Matrix sum = shards_[layout_.shard_of_row(table, id)].row_sum(table).append({&id, 1});
        std::fill_n(sum.data, sum.size(), static_cast<float>(1 + drawn % 7));
      }
    }
    for (Shard& shard : shards_) {
      for (const PieceId piece : shard.dense().pieces())
        std::fill_n(shard.dense().sum().row(shard.dense().blocks(piece).first), layout_.piece(piece).cols,
                    1.0F);
      shard.finish_sums();
      shard.begin_update({step, 0.1, 1, 0, step});
      shard.finish_update();
    }
  }

  Checkpoint save(const Checkpoints& folder, Index step, std::set<Index> kept, bool is_in_chain = true) {
    CheckpointWriter writer({folder, {step}, std::move(kept), is_in_chain}, step,
                            {.servers = std::ssize(shards_)}, *this);
    for (const auto& [rank, saved] : std::exchange(answers_, {})) writer.record(rank, saved);
    while (!writer.poll()) {
    }
    return writer.checkpoint();
  }

  std::vector<float> pull(ParameterId table, Ids ids) {
    const Index cols = layout_.parameter(table).cols();
    std::vector<float> values(ids.size() * cols);
    for (Index at = 0; at < std::ssize(ids); ++at)
      shards_[layout_.shard_of_row(table, ids[at])].gather(table, ids.subspan(at, 1),
                                                           {&values[at * cols], 1, cols}, true);
    return values;
  }
  Shard& shard(Index rank) { return shards_[rank]; }

  void send(TaskId to, Message message) override {
    const Save& order = std::get<Save>(message);
    const auto snapshot = shards_[to.rank].snapshot(order.path, 0, order.lineage);
    while (snapshot->write_next()) {
    }
    answers_[to.rank] = {order.steps_done, *snapshot->saved()};
  }

 private:
  Layout layout_;
  std::unique_ptr<Device> cpu_ = open_cpu(1);
  std::deque<Shard> shards_;
  std::map<Index, Saved> answers_;
};

class Deltas : public testing::Test {
 protected:
  Checkpoints folder_called(const std::string& name) const {
    return Checkpoints(sandbox / name / "checkpoints", "job", "data", schema_of(model_info, {}));
  }
  std::vector<Index> steps_kept() const {
    std::vector<Index> steps;
    for (const auto& [step, checkpoint] : folder.all()) steps.push_back(step);
    return steps;
  }
  // Of every byte that a shard has, its optimizer's state and the age of its rows too.
  std::string state_of(const SavedFiles& files) const {
    return Shards(model_info, 1, files).save(folder_called("whole"), 1, {}, false).shards[0][0].checksum;
  }
  // Deltas up to that step.
  void train_until(Index last) {
    for (Index step = 1; step <= last; ++step) {
      shards.update(step, 100);
      shards.save(folder, step, {step - 1});
    }
  }

  Sandbox sandbox;
  ModelInfo model_info{
      {{"dense", {3, 700}, Storage::kDense, 1},
       {"fixed", {kFixedRows, 9}, Storage::kRows, 1},
       {.name = "all", .shape = {0, 3}, .storage = Storage::kRows, .bound = 1, .any_id = AnyId{}},
       {.name = "few", .shape = {0, 5}, .storage = Storage::kRows, .bound = 1, .any_id = AnyId{2, 200, 4}}}};
  Checkpoints folder = folder_called("run");
  Shards shards{model_info, 2};
};

Index bytes_of_chains(const Checkpoints& folder, const Checkpoint& checkpoint) {
  Index bytes = 0;
  for (const auto& chain : checkpoint.shards) {
    for (const ShardFile& file : chain)
      bytes += static_cast<Index>(std::filesystem::file_size(folder.path_of(file)));
  }
  return bytes;
}

// Whether the rows are in bfloat16, and whether most of those that are saved as deltas are on disk.
class StoredDeltas : public Deltas, public testing::WithParamInterface<std::tuple<bool, bool>> {};
INSTANTIATE_TEST_SUITE_P(Storages, StoredDeltas, testing::Combine(testing::Bool(), testing::Bool()));

TEST_P(StoredDeltas, HoldWhatWholeCheckpointsDoThroughAnyLoadsAndReadersAgree) {
  if (std::get<0>(GetParam())) model_info.keep_tables_in_bf16();
  const TableLimits limits =
      std::get<1>(GetParam()) ? TableLimits{200'000, sandbox / "spill"} : TableLimits{};
  folder = folder_called("run");
  std::vector<Index> fixed_ids(kFixedRows);
  std::iota(fixed_ids.begin(), fixed_ids.end(), 0);
  std::vector<Index> any_ids = fixed_ids;
  for (Index& id : any_ids) id *= kIdFactor;
  std::mt19937 random(1);
  Shards unbroken(model_info, 1);
  std::optional<Shards> broken(std::in_place, model_info, 3, SavedFiles{}, limits);
  std::optional<SavedFolder> reader;
  Index deltas = 0;
  Index deltas_after_loads = 0;
  for (Index step = 1, count = 3, before = 0; step <= 60; ++step) {
    const Index rows = std::array{0, 30, 300, 300, 1500, 9000}.at(random() % (step % 10 == 0 ? 6 : 5));
    unbroken.update(step, rows);
    const bool loads = before > 0 && random() % 5 == 0;
    if (loads) {
      count = random() % 3 == 0 ? std::array{1, 2, 3, 7}.at(random() % 4) : count;
      broken.emplace(model_info, count, folder.files(folder.newest({}).value()), limits);
    }
    broken->update(step, rows);
    const Checkpoint saved = broken->save(folder, step, {std::exchange(before, step)});
    const Checkpoint expected = unbroken.save(folder_called("expected"), step, {}, false);
    deltas += saved.parent ? 1 : 0;
    deltas_after_loads += saved.parent && loads ? 1 : 0;
    ASSERT_EQ(saved.digests, expected.digests) << step;
    ASSERT_EQ(state_of(folder.files(saved)), expected.shards[0][0].checksum) << step;
    EXPECT_LE(bytes_of_chains(folder, saved), 2 * expected.bytes()) << step;

    if (step % 3 == 0) continue;
    if (!reader)
      reader.emplace(sandbox / "run", SavedStep::Options{},
                     [](const std::string& warning) { ADD_FAILURE() << warning; });
    reader->move_to(reader->newer());
    const auto read = reader->current();
    ASSERT_EQ(read->facts().step, step);
    for (ParameterId table = 1; table <= 3; ++table) {
      const ParameterSpec& spec = model_info.parameters[table];
      const Ids ids = table == 1 ? fixed_ids : any_ids;
      std::vector<float> values(ids.size() * spec.cols());
      read->pull(spec.name, ids, values);
      ASSERT_TRUE(values == unbroken.pull(table, ids)) << spec.name << " at step " << step;
      std::vector<Index> held;
      unbroken.shard(0).rows(table).each_id(
          [&](Ids some) { held.insert(held.end(), some.begin(), some.end()); });
      std::ranges::sort(held);
      ASSERT_TRUE(read->ids(spec.name) == held) << spec.name << " at step " << step;
      // With this query, a score is a row's first value.
      std::vector<float> query(spec.cols());
      query[0] = -1;
      values = unbroken.pull(table, held);
      std::ranges::stable_sort(held, {}, [&, all = held](Index id) {
        return values[(std::ranges::lower_bound(all, id) - all.begin()) * spec.cols()];
      });
      held.resize(std::min<std::size_t>(held.size(), 50));
      ASSERT_EQ(top_rows(*read, spec.name, query, 50, 2).ids, held) << spec.name << " at step " << step;
    }
  }
  EXPECT_GT(deltas, 35);
  EXPECT_LT(deltas, 57);
  EXPECT_GT(deltas_after_loads, 2);
}

TEST_F(Deltas, AChainEndsAndOnlyWhatIsNeededIsKept) {
  for (Index step = 1; step <= kMostDeltas + 4; ++step) {
    shards.update(step, 1);
    EXPECT_EQ(shards.save(folder, step, {step - 1}).base(), step <= kMostDeltas + 1 ? 1 : kMostDeltas + 2)
        << step;
  }
  EXPECT_EQ(steps_kept(), (std::vector<Index>{1, 34, 35, 36}));
  shards.save(folder, 37, {}, false);
  EXPECT_EQ(steps_kept(), std::vector<Index>{37});
}

TEST_F(Deltas, AReaderKeepsItsChain) {
  train_until(3);
  std::optional<Checkpoint> held = folder.newest({});
  shards.save(folder, 4, {}, false);
  EXPECT_EQ(steps_kept(), (std::vector<Index>{1, 2, 3, 4}));
  held.reset();
  folder.keep_only({4});
  EXPECT_EQ(steps_kept(), std::vector<Index>{4});
}

TEST_F(Deltas, HoldDensePiecesThatHaveMovedToAnotherShard) {
  model_info.parameters[0].shape = {300, 700};
  ModelInfo larger = model_info;
  larger.parameters.push_back({"gone", {300, 700}, Storage::kDense, 1});
  const Checkpoints before(sandbox / "run/checkpoints", "job", "data", schema_of(larger, {}));
  folder = folder_called("run");
  Shards smaller(model_info, 2, folder.files(Shards(larger, 2).save(before, 1, {})));
  smaller.update(2, 100);
  const Checkpoint delta = smaller.save(folder, 2, {});
  ASSERT_TRUE(delta.parent);
  EXPECT_EQ(Shards(model_info, 1, folder.files(delta)).save(folder_called("whole"), 1, {}).digests,
            delta.digests);
}

TEST_F(Deltas, ADamagedOrMissingLinkFallsBackToTheChainBeforeIt) {
  train_until(5);
  std::string warnings;
  const auto newest = [&] {
    return folder.newest([&](const std::string& warning) { warnings += warning; })->step;
  };
  File::append(folder.files(folder.all().at(4))[1].back()).write("x");
  EXPECT_EQ(newest(), 3);
  EXPECT_TRUE(
      mentions(warnings, {"step-00000005 is damaged: it is a delta, and needs step-00000004", "cut short"}));
  std::filesystem::remove_all(folder.folder_of(2));
  EXPECT_EQ(newest(), 1);
  EXPECT_FALSE(shards.save(folder, 6, {5}).parent);
}

TEST_F(Deltas, OneBitChangesTheDigestAndAReaderStaysWhereTheyDisagree) {
  train_until(2);
  std::string warnings;
  SavedFolder reader(sandbox / "run", {}, [&](const std::string& warning) { warnings += warning; });
  const std::string before = digest_of(reader.current()->checkpoint().digests);
  EXPECT_EQ(digest_of(shards.save(folder, 3, {2}).digests), before);
  const Index id = 12;
  std::vector<float> row = shards.pull(1, {&id, 1});
  row[8] = std::nextafter(row[8], 2.0F);
  shards.shard(Layout(model_info, 2).shard_of_row(1, id))
      .scatter(1, {&id, 1}, {row.data(), 1, 9}, kWeightSlot);
  Checkpoint changed = shards.save(folder, 4, {3});
  EXPECT_NE(digest_of(changed.digests), before);

  changed.digests = reader.current()->checkpoint().digests;
  folder.commit(changed);
  EXPECT_TRUE(reader.move_to(reader.newer()));
  EXPECT_EQ(reader.current()->facts().step, 3);
  EXPECT_TRUE(mentions(warnings, {"step-00000004", "the values of fixed do not match their digest"}));
  EXPECT_FALSE(reader.newer());
}

TEST_F(Deltas, OfATableLoadIntoADenseParameter) {
  train_until(3);
  ModelInfo dense = model_info;
  dense.parameters[1].storage = Storage::kDense;
  const Checkpoints other(sandbox / "dense/checkpoints", "job", "data", schema_of(dense, {}));
  Shards(dense, 3, folder.files(folder.all().at(3))).save(other, 3, {});
  EXPECT_EQ(state_of(other.files(other.all().at(3))), state_of(folder.files(folder.all().at(3))));
}

}  // namespace
}  // namespace congru::test
