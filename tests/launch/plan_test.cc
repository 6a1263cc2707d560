#include "tests/support/program.h"

namespace congru::test {
namespace {

class PlanCommand : public testing::Test {
 protected:
  Ended run(const std::string& command, const std::string& cluster, const Words& more = {}) const {
    return congru(Words{command, job, sandbox.write("cluster.toml", cluster)} + more);
  }
  void expect_refusal(const std::string& cluster, int status, const Words& parts) const {
    const Ended ended = run("plan", cluster);
    EXPECT_EQ(ended.status, status) << cluster;
    EXPECT_TRUE(mentions(ended.err, parts));
  }

  Sandbox sandbox;
  std::string job = sandbox.write(
      "job.toml", "data.train = '" + sandbox.write("text", sample_text(100)) +
                      "'\nmodel = { embedding = 256, hidden = 256, tied = false }\ntrain.batch = 32\n");
};

constexpr const char* kTwoHosts = R"(cluster = { workers = 2, servers = 2 }
[[hosts]]
name = 'left "&" \N'
cores = 8
gpus = 5
gpu_arch = 9.0
nvlink = [[0, 3], [1, 4]]
[[hosts]]
name = "right"
memory = "16GB"
labels = { rack = 7 }
[[rules]]
tasks = ["server/*"]
labels = { rack = 7 }
[[rules]]
tasks = "server/*"
place = "apart"
prefer = true
)";

TEST_F(PlanCommand, PrintsTasksShardsAndWhatItChose) {
  const Ended ended = run("plan", kTwoHosts);
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(
      ended.out, {"cuda:0, cuda:3", "cuda:1, cuda:4", "embedding.weight", "6 of 12",
                  "Rule 2 is only preferred, and was not kept", "cluster.toml:15", "Idle GPUs: cuda:2"}));
  EXPECT_TRUE(mentions(run("plan", kTwoHosts, {"--json"}).out,
                       {R"({"ok":true)", R"("name":"server/1","host":"right","devices":["cpu"],"bytes":)",
                        R"("rules_not_kept":[2])"}));
  EXPECT_TRUE(
      mentions(run("plan", kTwoHosts, {"--dot"}).out, {"digraph", R"(label = "left \"&amp;\" \\N")"}));
}

TEST_F(PlanCommand, TakesFewerGpusForEachWorkerToKeepAPreference) {
  const Ended ended = run("plan",
                          "hosts = [{ name = 'x', gpus = 4 }, { name = 'y', gpus = 4 }]\nrules = [{ tasks = "
                          "['worker/*'], place = 'together', prefer = true }]",
                          {"--json"});
  EXPECT_TRUE(mentions(ended.out, {R"("host":"x","devices":["cuda:2","cuda:3"])", R"("rules_not_kept":[])"}));
}

TEST_F(PlanCommand, ReportsIndependentProblemsTogether) {
  const std::string cluster = R"(cluster = { workers = 2, servers = 3, gpus = [2] }
hosts = [{ name = "x", gpus = 2 }, { name = "y" }]
rules = [
  { tasks = ["worker/0"], hosts = ["x"] },
  { tasks = ["server/*"], place = "apart" },
  { tasks = ["worker/0"], hosts = ["y"] },
])";
  expect_refusal(cluster, 3,
                 {"3 separate reasons", "names GPU 2", "rule 2 (", "cluster.toml:5",
                  "only 2 are allowed for them: x and y", "To fix it"});
  EXPECT_TRUE(mentions(run("plan", cluster, {"--json"}).out,
                       {R"({"ok":false)", R"("rules":[])", R"("rules":[2])", R"("rules":[1,3])"}));
}

TEST_F(PlanCommand, ExplainsEachBuiltInRule) {
  const auto on = [](const std::string& cluster, const std::string& host) {
    return "cluster = { " + cluster + " }\nhosts = [{ name = 'x', " + host + " }]\n";
  };
  expect_refusal(on("device = 'cuda'", "cores = 2"), 3, {"x has no GPU", "device = \"cpu\""});
  expect_refusal(on("device = 'cuda', workers = 3", "gpus = 2"), 3, {"no GPU serves two workers", "2 GPUs"});
  expect_refusal(on("device = 'cuda'", "gpus = 1, gpu_arch = 70"), 3, {"capability 75", "capability 70"});
  expect_refusal(on("device = 'cuda'", "gpus = 1, gpu_memory = '64 MiB'"), 3,
                 {"GPU memory", "64 MiB", "train.slices"});
  expect_refusal(on("device = 'cuda', replicas = 3, nvlink = true", "gpus = 3, nvlink = [[0, 1]]"), 3,
                 {"[0, 1]", "cluster.nvlink"});
  expect_refusal(on("servers = 3", "memory = '128 MiB'"), 3, {"of memory", "128 MiB"});
  expect_refusal("train.precision = 'bf16'\n" + on("device = 'cpu'", "gpus = 1"), 3,
                 {"bf16", "CPU has no kernel", "fp32", "cpu_bf16 = true"});
  expect_refusal("train.precision = 'tf32'\n" + on("", "gpus = 1, gpu_arch = 75"), 3,
                 {"tf32", "capability 80", "fp32"});
}

TEST_F(PlanCommand, MistakesInHostsAndRulesAreNamedWithTheirLine) {
  expect_refusal("[[hosts]]\nname = 'x'\nmemroy = '1 GiB'", 2, {"cluster.toml:3:", "mean hosts.memory?"});
  expect_refusal("[[hosts]]\nname = 'x'\nmemory = 64", 2, {"cluster.toml:3:", "with its unit"});
  expect_refusal("[[hosts]]\nname = 'x'\nnvlink = [[0, 1]]", 2, {"cluster.toml:3:", "`gpus`"});
  expect_refusal("[[hosts]]\nname = 'x'\n[[hosts]]\nname = 'x'", 2, {"cluster.toml:3:", "already a host"});
  expect_refusal("[hosts]\nname = 'x'", 2, {"cluster.toml:1:", "[[hosts]]"});
  expect_refusal("[[rules]]\ntasks = ['worker/1']", 2, {"cluster.toml:2:", "no task worker/1", "1 worker"});
  expect_refusal("[[rules]]\ntasks = ['*']\nhosts = ['nowhere']", 2, {"cluster.toml:3:", "no host nowhere"});
  expect_refusal("[[rules]]\nplace = 'apart'", 2, {"cluster.toml:1:", "names no tasks"});
}

TEST_F(PlanCommand, TrainingRunsTheSameCheckAndKeepsHostsAndRules) {
  const Words out{"--out", sandbox / "run", "--set", "train.steps=1"};
  EXPECT_EQ(
      run("train", "cluster.servers = 2\nrules = [{ tasks = ['server/*'], place = 'apart' }]", out).status,
      3);
  EXPECT_TRUE(mentions(run("train", "cluster.gpus = [63]\nhosts = [{ name = 'x', gpus = 64 }]", out).err,
                       {"not as host x is described"}));
  EXPECT_FALSE(std::filesystem::exists(sandbox / "run"));

  const std::string cluster =
      "hosts = [{ name = 'x', memory = '2 GiB', labels = { 'a b' = 'c' } }]\nrules = [{ tasks = ['*'], "
      "labels = { 'a b' = 'c' } }]";
  ASSERT_TRUE(succeeded(run("train", cluster, out)));
  EXPECT_TRUE(mentions(read_file(sandbox / "run/job.toml"), {"[[hosts]]", "[[rules]]"}));
  EXPECT_TRUE(succeeded(congru({"train", sandbox / "run/job.toml", "--out", sandbox / "run"})));
  EXPECT_TRUE(succeeded(congru({"predict", sandbox / "run"}, "w1\n")));
}

}  // namespace
}  // namespace congru::test
