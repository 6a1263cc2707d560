#include "server/snapshot.h"

#include <random>

#include "base/background_work.h"
#include "base/error.h"
#include "ops/devices.h"
#include "server/starting_weights.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

constexpr Index kTableRows = 60'000;
constexpr Index kTableCols = 32;

// Under Adam, so that each piece has three slots. The table's pieces have two blocks each.
class Snapshots : public testing::TestWithParam<Index> {
 protected:
  Snapshots() { initialize_weights(shard, 1); }

  void update() {
    std::vector<Index> ids(300);
    for (Index& id : ids) id = static_cast<Index>(random() % kTableRows);
    for (const Matrix sum : {shard.dense_sum(), shard.row_sum(1).append(ids)})
      std::fill_n(sum.data, sum.size(), 1.0F);
    shard.finish_sums();
    shard.apply(Optimizer{}.rule(++updates, 0.1, 1));
  }
  std::string checksum_now() {
    Snapshot snapshot(shard, sandbox / "at once", 0);
    while (snapshot.write_next()) {
    }
    return snapshot.checksum();
  }

  Sandbox sandbox;
  ModelInfo model_info{
      {{"dense", {200'000}, Storage::kDense, 1}, {"table", {kTableRows, kTableCols}, Storage::kRows, 1}}};
  Layout layout{model_info};
  std::unique_ptr<Device> cpu = open_cpu(1);
  Shard shard{*cpu, layout, layout.every_piece(), 2};
  std::mt19937 random;
  Index updates = 0;
};

// No room; room for rows but not for all dense values; plenty.
INSTANTIATE_TEST_SUITE_P(MostBytes, Snapshots, testing::Values(0, 1 << 20, 64 << 20));

TEST_P(Snapshots, HoldOneStepWhileUpdatesGoOnAndKeepToTheirRoom) {
  update();
  for (const bool own_thread : {false, true}) {
    const std::string expected = checksum_now();
    Snapshot snapshot(shard, sandbox / "later", GetParam());
    const Index before = updates;
    for (BackgroundWork writer([&] { return snapshot.write_next(); }, own_thread); !writer.poll();) update();
    EXPECT_EQ(snapshot.checksum(), expected);
    EXPECT_EQ(Checksum().add(File::open(sandbox / "later")).digest(), expected);
    EXPECT_LE(snapshot.peak_bytes(), GetParam());
    if (own_thread) continue;
    // An update writes blocks itself only as far as it lacks room.
    EXPECT_GE(updates - before, GetParam() == 0 ? 1 : GetParam() == 1 << 20 ? 10 : 70);
    EXPECT_EQ(snapshot.peak_bytes() > 0, GetParam() > 0);
  }
}

TEST_P(Snapshots, ThatCannotBeWrittenHoldNoUpdateUp) {
  Snapshot snapshot(shard, sandbox / "no such folder/shard", GetParam());
  update();
  EXPECT_TRUE(mentions(message_of<Error>([&] { snapshot.write_next(); }), {"cannot create"}));
}

}  // namespace
}  // namespace congru::test
