#include <numeric>
#include <random>

#include "base/background_work.h"
#include "base/error.h"
#include "ops/devices.h"
#include "server/shard_files.h"
#include "server/starting_weights.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

constexpr Index kTableRows = 60'000;
constexpr Index kTableCols = 32;

// Under Adam, so that each piece has three slots. The rows of the last table come and go in every step.
class Snapshots : public testing::TestWithParam<Index> {
 protected:
  Snapshots() { initialize_weights(shard, 1); }

  void update(Shard& own, Index step) const {
    std::mt19937 random(step);
    const Matrix dense = own.dense().sum();
    std::fill_n(dense.data, dense.size(), 1.0F);
    for (const auto& [table, rows] : {std::pair{1, kTableRows}, {2, 5000}, {3, 900}}) {
      std::vector<Index> ids(300);
      for (Index& id : ids) id = static_cast<Index>(random() % rows) * (table == 1 ? 1 : -977);
      const Matrix sum = own.row_sum(table).append(ids);
      std::fill_n(sum.data, sum.size(), 1.0F);
    }
    own.finish_sums();
    own.begin_update({step, 0.1, 1});
    own.finish_update();
  }
  void update() { update(shard, ++updates); }
  std::string checksum_now(Shard& own, const std::string& name = "at once") {
    const auto snapshot = own.snapshot(sandbox / name, 0);
    while (snapshot->write_next()) {
    }
    return snapshot->saved()->checksum;
  }

  Sandbox sandbox;
  ModelInfo model_info{
      {{"dense", {200 * 1024}, Storage::kDense, 1},
       {"table", {kTableRows, kTableCols}, Storage::kRows, 1},
       {.name = "all", .shape = {0, 3}, .storage = Storage::kRows, .bound = 1, .any_id = AnyId{}},
       {.name = "few", .shape = {0, 5}, .storage = Storage::kRows, .bound = 1, .any_id = AnyId{2, 200, 4}}}};
  Layout layout{model_info};
  std::unique_ptr<Device> cpu = open_cpu(1);
  Shard shard{*cpu, layout, layout.every_piece(), {}};
  Index updates = 0;
};

// No room; room for rows but not for all dense values; plenty.
INSTANTIATE_TEST_SUITE_P(MostBytes, Snapshots, testing::Values(0, 1 << 20, 64 << 20));

TEST_P(Snapshots, HoldOneStepWhileUpdatesGoOnAndKeepToTheirRoom) {
  while (updates < 5) update();
  for (const bool own_thread : {false, true}) {
    const std::string expected = checksum_now(shard);
    const auto snapshot = shard.snapshot(sandbox / "later", GetParam());
    const Index before = updates;
    for (BackgroundWork writer([&] { return snapshot->write_next(); }, own_thread); !writer.poll();) update();
    EXPECT_EQ(snapshot->saved()->checksum, expected);
    EXPECT_TRUE(read_file(sandbox / "later") == read_file(sandbox / "at once"));
    EXPECT_LE(snapshot->peak_bytes(), GetParam());
    if (own_thread) continue;
    // An update writes blocks itself only as far as it lacks room.
    EXPECT_GE(updates - before, GetParam() == 0 ? 1 : GetParam() == 1 << 20 ? 10 : 300);
    EXPECT_EQ(snapshot->peak_bytes() > 0, GetParam() > 0);
  }
}

TEST_P(Snapshots, OfRowsOnDiskAreThoseOfRowsInMemoryWhileUpdatesGoOn) {
  Shard spilling(*cpu, layout, layout.every_piece(), {.limits = {400'000, sandbox / "spill"}});
  initialize_weights(spilling, 1);
  const auto update_both = [&] {
    update();
    update(spilling, updates);
  };
  for (const bool own_thread : {false, true}) {
    for (int count = 0; count < 5; ++count) update_both();
    const std::string expected = checksum_now(shard);
    const auto snapshot = spilling.snapshot(sandbox / "later", GetParam());
    for (BackgroundWork writer([&] { return snapshot->write_next(); }, own_thread); !writer.poll();)
      update_both();
    EXPECT_EQ(snapshot->saved()->checksum, expected);
  }
  EXPECT_TRUE(std::filesystem::is_empty(sandbox / "spill"));
}

TEST_P(Snapshots, KeepToTheirRoomWhenAllRowsAreIdleAtOnce) {
  const ModelInfo idling{
      {{.name = "rows", .shape = {0, 64}, .storage = Storage::kRows, .any_id = AnyId{1, 0, 1}}}};
  const Layout cut(idling);
  Shard own(*cpu, cut, cut.every_piece(), {});
  std::vector<Index> ids(20'000);
  std::iota(ids.begin(), ids.end(), 0);
  own.rows(0).replace(ids, Dense(*cpu, std::ssize(ids), 64).view(), 0, true);
  const auto snapshot = own.snapshot(sandbox / "file", GetParam());
  own.finish_sums();
  own.begin_update({2, 0.1, 1});
  EXPECT_EQ(own.rows(0).size(), 0);
  EXPECT_LE(snapshot->peak_bytes(), GetParam());
}

TEST_P(Snapshots, ThatCannotBeWrittenHoldNoUpdateUp) {
  const auto snapshot = shard.snapshot(sandbox / "no such folder/shard", GetParam());
  update();
  EXPECT_TRUE(mentions(message_of<Error>([&] { snapshot->write_next(); }), {"cannot create"}));
}

TEST_P(Snapshots, GoOnToTheSameBitsAfterPassingThroughAnotherCut) {
  while (updates < 6) update();
  checksum_now(shard, "first");
  const Layout other(model_info, GetParam() == 0 ? 7 : GetParam() == 1 << 20 ? 4 : 13);
  SavedFiles files;
  for (Index number = 0; number < other.shards(); ++number) {
    Shard part(*cpu, other, other.pieces_of_shard(number), {});
    load_shard(part, {{sandbox / "first"}});
    checksum_now(part, std::to_string(number));
    files.push_back({sandbox / std::to_string(number)});
  }
  Shard again(*cpu, layout, layout.every_piece(), {});
  load_shard(again, files);
  while (updates < 12) {
    update();
    update(again, updates);
  }
  EXPECT_EQ(checksum_now(again), checksum_now(shard));
  const ShardReader file(sandbox / "at once");
  std::vector<Index> ids(element_count(file.tensors().at("few/ids/0").shape));
  file.read(file.tensors().at("few/ids/0"), 0, ids);
  EXPECT_TRUE(ids.size() > 100 && ascend(ids));
}

TEST_P(Snapshots, RefuseARowForAnyIdThatIsNotFinite) {
  const float infinity = std::numeric_limits<float>::infinity();
  const std::vector<float> row{0, infinity, 0};
  shard.rows(2).replace(std::vector<Index>{9}, {row.data(), 1, 3}, 0, true);
  EXPECT_TRUE(mentions(message_of<Error>([&] { checksum_now(shard); }), {"all is no longer finite"}));
}

}  // namespace
}  // namespace congru::test
