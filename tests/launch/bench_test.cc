#include <nlohmann/json.hpp>

#include "launch/bench/links.h"
#include "tests/support/program.h"

// No test here depends on how long anything takes.

namespace congru::test {
namespace {

using Json = nlohmann::json;

Json rows_of(const Words& arguments) {
  const Ended ended = congru(Words{"bench"} + arguments + Words{"--json", "--steps", "3", "--device", "cpu"});
  EXPECT_TRUE(succeeded(ended));
  return Json::parse(ended.out).at("rows");
}

TEST(Bench, MeasuresEverySizeThatCanRunAndLeavesNothingBehind) {
  const Sandbox sandbox;
  const Json rows =
      rows_of({write_small_job(sandbox), "--workers", "1,2", "--servers", "0,2", "--out", sandbox / "out"});
  std::vector<std::pair<int, int>> sizes;
  for (const Json& row : rows) {
    sizes.emplace_back(row["workers"], row["servers"]);
    EXPECT_GT(row["tokens_per_second"], 0);
    EXPECT_GT(row["worker_peak_bytes"], 1 << 20);
    EXPECT_EQ(row["server_peak_bytes"] > 0, row["servers"] > 0);
    EXPECT_EQ(row["bytes_per_step"] > 0, row["servers"] > 0);
    double whole = 0;
    for (const char* part : {"compute", "update", "wire", "waiting"}) {
      EXPECT_GE(row[part], 0) << part;
      whole += row[part].get<double>();
    }
    EXPECT_NEAR(whole, 1, 1e-9);
  }
  EXPECT_EQ(sizes, (std::vector<std::pair<int, int>>{{1, 0}, {1, 2}, {2, 2}}));
  EXPECT_EQ(rows[0]["efficiency"], 1);
  EXPECT_FALSE(std::filesystem::exists(sandbox / "out/checkpoints"));
}

TEST(Bench, PrintsATableForTheBuiltInJob) {
  const Ended ended =
      congru(Words{"bench", "--words", "500", "--steps", "1", "--replicas", "1,2", "--device", "cpu"} +
             set({"train.batch=4", "model.samples=8"}));
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.out, {"tokens/s", "efficiency", "100%"}));
  EXPECT_EQ(std::ranges::count(ended.out, '\n'), 3);
}

TEST(Bench, TheStoreMovesItsValuesAndAtMostATwentiethMore) {
  const Json rows = rows_of({"store", "--mebibytes", "3", "--rows", "1000", "--table-rows", "50000",
                             "--workers", "2", "--servers", "2"});
  ASSERT_EQ(rows.size(), 3);
  for (const auto& [row, floats] : {std::pair{0, 3 << 18}, {1, 1000 * 128}}) {
    const double needed = 2.0 * 2 * floats * sizeof(float);
    EXPECT_GE(rows[row]["bytes_per_step"], needed);
    EXPECT_LE(rows[row]["bytes_per_step"], 1.05 * needed);
  }
  EXPECT_EQ(rows[2]["measure"], "reduce");
  EXPECT_EQ(rows[2]["replicas"], 2);
}

TEST(Bench, RefusesAnImpossibleSizeBeforeItMeasuresAny) {
  const Sandbox sandbox;
  const std::string job = write_small_job(sandbox);
  const Ended ended = congru({"bench", job, "--workers", "1,2", "--servers", "0"});
  EXPECT_EQ(ended.status, 3);
  EXPECT_FALSE(mentions(ended.err, {"measuring"}));
  EXPECT_EQ(congru({"bench", job, "--workers", "1,0"}).status, 2);
  EXPECT_EQ(congru({"bench", "store", "--rows", "9", "--table-rows", "8"}).status, 2);
}

TEST(Bench, LinksAreMeasuredBothWays) {
  const Sandbox sandbox;
  const std::string hosts = sandbox.write("hosts.toml", "[[hosts]]\nname = 'a'\n[[hosts]]\nname = 'b'\n");
  Program first({"join", sandbox / "out", "--name", "a"});
  Program second({"join", sandbox / "out", "--name", "b"});
  const Ended ended = congru(Words{"bench", "links", write_small_job(sandbox), hosts, "--launcher", "manual",
                                   "--json", "--mebibytes", "1", "--out", sandbox / "out"} +
                             set({"cluster.listen=127.0.0.1"}));
  ASSERT_TRUE(succeeded(ended));
  const Json links = Json::parse(ended.out)["links"];
  ASSERT_EQ(links.size(), 2);
  EXPECT_EQ(links[0]["from"], links[1]["to"]);
  for (const char* servers : {"0", "1"}) {
    const Ended alone = congru({"bench", "links", "--servers", servers, "--mebibytes", "1"});
    EXPECT_EQ(alone.status, 2);
    EXPECT_TRUE(mentions(alone.err, {"no links to measure", "--launcher"}));
  }
}

TEST(Bench, TheStepThatLinksAllowGoesByTheSlowerWayAndTheWire) {
  const Measurement measured{
      .plan = {.hosts = {{"a"}, {"b"}},
               .tasks = {{worker_id(0), 0}, {worker_id(1), 1}, {server_id(0), 0}, {server_id(1), 1}}},
      .links = {{0, 1, 8192}, {1, 0, 1000}, {1, 0, 4096}, {1, 1, 1}}};
  const Job job{.cluster = {.workers = 2, .servers = 2, .wire = Wire::kBf16}};
  const ModelInfo model_info{{{"dense", {4096}}}};
  const Json report = Json::parse(links_report(measured, job, model_info, true));
  EXPECT_EQ(report["pull_seconds"], 2);
  EXPECT_EQ(report["push_seconds"], 1);
  EXPECT_TRUE(mentions(links_report(measured, job, model_info, false), {"from b to a", "about 3000.0 ms"}));
}

TEST(Bench, KeepsTheSameAgentsForEverySize) {
  const Sandbox sandbox;
  const std::string hosts = sandbox.write("hosts.toml", "[[hosts]]\nname = 'a'\n[[hosts]]\nname = 'b'\n");
  Program first({"join", sandbox / "out", "--name", "a"});
  Program second({"join", sandbox / "out", "--name", "b"});
  const Json rows = rows_of(Words{write_small_job(sandbox), hosts, "--launcher", "manual", "--workers",
                                  "3,1,2", "--out", sandbox / "out"} +
                            set({"cluster.listen=127.0.0.1"}));
  EXPECT_EQ(rows.size(), 3);
  EXPECT_TRUE(succeeded(first.wait()));
  EXPECT_TRUE(succeeded(second.wait()));
}

}  // namespace
}  // namespace congru::test
