#include "server/stored_rows.h"

#include <numeric>
#include <random>

#include "ops/bfloat16.h"
#include "ops/devices.h"
#include "server/server.h"
#include "tests/support/mailbag.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

TEST(RowCache, GivesWhatWasLastWrittenWhileItsMemoryGrowsAndShrinks) {
  using Use = RowCache::Use;
  constexpr Index kWidth = 3;
  const Sandbox sandbox;
  RowCache cache(sandbox.path(), kWidth, [] {});
  std::vector<float> expected;
  std::mt19937 random(1);
  for (int round = 1; round <= 3000; ++round) {
    if (round % 100 == 1) {
      expected.resize(expected.size() + 50);
      ASSERT_TRUE(cache.reserve(std::ssize(expected)));
    }
    if (round % 37 == 0) cache.set_memory(static_cast<Index>(random() % 8000));
    std::vector<Index> places(random() % 90);
    for (Index& place : places) place = static_cast<Index>(random() % (1 + random() % expected.size()));
    if (round % 3 == 0) cache.pages_needed(places, round % 5);
    const auto use = static_cast<Use>(random() % 4);
    cache.visit(places, use, [&](Range part, Ids frames) {
      for (Index at = 0; at < part.count; ++at) {
        float& value = cache.frames().row(frames[at])[kWidth - 1];
        float& wanted = expected[places[part.first + at]];
        if (use == Use::kCreate) wanted = 0;
        ASSERT_EQ(value, wanted) << round;
        if (use == Use::kWrite || use == Use::kUpdate) value = wanted = static_cast<float>(random() % 1000);
      }
    });
  }
  std::vector<Index> all(expected.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> found(all.size());
  cache.peek(all, {kWidth - 1, 1}, {found.data(), std::ssize(found), 1});
  EXPECT_EQ(found, expected);
}

TEST(RowsInBfloat16, KeepTheMeanOfUpdatesFarBelowTheirPrecisionAndWhatIsNotANumber) {
  constexpr Index kWidth = 1001;
  const std::unique_ptr<Device> cpu = open_cpu(1);
  RowForm form{.is_bf16 = true};
  form.add_slot(kWidth, divide_up(kWidth, 2));
  Dense words(*cpu, 1, form.all_words());
  StoredRows rows(*cpu, form, [&](int /*slot*/) { return words.view(); });
  const std::vector<Index> place{0};
  std::vector<float> row(kWidth, 1);
  rows.scatter(place, 0, {row.data(), 1, kWidth});
  std::vector<float> gradient(kWidth, -1e-4F);
  gradient.back() = std::bit_cast<float>(0x7FFFFFFFU);
  for (Index step = 1; step <= 2000; ++step)
    rows.update(place, place, Optimizer{OptimizerKind::kSgd}.rule(1, 1, 1), {gradient.data(), 1, kWidth},
                nullptr, step);
  rows.gather(place, 0, {row.data(), 1, kWidth});
  EXPECT_TRUE(std::isnan(row.back()));
  row.pop_back();
  EXPECT_NEAR(std::accumulate(row.begin(), row.end(), 0.0) / (kWidth - 1), 1.2, 0.005);
  EXPECT_GT(std::set(row.begin(), row.end()).size(), 10) << "each value should have its own random numbers";
}

class RowsOnDisk : public testing::Test {
 protected:
  struct ThreadedMail final : Outbox {
    void send(TaskId to, Message message) override { bag.send(to, std::move(message)); }
    bool allows_threads() const override { return true; }
    Mailbag bag;
  };

  std::vector<Index> answered() {
    std::vector<Index> tickets;
    for (const auto& [to, weights] : mail.bag.take<Weights>()) {
      tickets.push_back(weights.ticket);
      if (!weights.tables.empty()) rows = floats_in(weights.tables.front());
    }
    return tickets;
  }

  Sandbox sandbox;
  Start start{.job = {.cluster = {.servers = 1, .tables = {100'000, sandbox.path()}}},
              .model_info = {{{"table", {10'000, 64}, Storage::kRows, 0, std::vector<float>(640'000, 2)}}}};
  Layout layout{start.model_info};
  std::unique_ptr<Device> cpu = open_cpu(1);
  ThreadedMail mail;
  Server server{*cpu, layout, start, 0, mail};
  std::vector<float> rows;
};

TEST_F(RowsOnDisk, HoldNoOtherPullUpAndAreReadAsOfTheirOwnTurn) {
  std::vector<Index> many(1500);
  std::iota(many.begin(), many.end(), 0);
  // The thread may be quick, but not every time.
  bool was_overtaken = false;
  for (int attempt = 0; attempt < 100 && !was_overtaken; ++attempt) {
    server.receive(worker_id(0), Pull{1, 1, false, {{0, many}}});
    server.receive(worker_id(1), Pull{1, 2, true});
    was_overtaken = answered() == std::vector<Index>{2};
    while (server.work()) {
    }
    EXPECT_EQ(answered().size(), was_overtaken ? 1 : 0);
  }
  EXPECT_TRUE(was_overtaken);
  server.receive(worker_id(0), Pull{kAnyStep, 3, false, {{0, many}}});
  server.receive(worker_id(0), Assign{.values = payload_of(std::vector<float>(64, 7)), .ids = {0}});
  EXPECT_EQ(answered(), std::vector<Index>{3});
  EXPECT_EQ(std::ranges::count(rows, 2), 1500 * 64);
}

}  // namespace
}  // namespace congru::test
