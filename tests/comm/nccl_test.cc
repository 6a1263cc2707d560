#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "ops/dense.h"
#include "ops/devices.h"
#include "ops/known_answers.h"
#include "tests/support/program.h"

namespace congru::test {
namespace {

TEST(NcclOnEveryGpu, ReplicasFollowTheCpuWithAndWithoutServers) {
  const auto gpus = std::to_string(find_gpus().gpus.size());
  if (gpus == "0" || gpus == "1") GTEST_SKIP() << "this needs two GPUs";
  const Sandbox sandbox;
  const std::string job = write_small_job(sandbox);
  const auto losses = [&](const std::string& run, const Words& more) {
    EXPECT_TRUE(
        succeeded(congru(Words{"train", job, "--out", sandbox / run, "--set", "model.samples=11"} + more)));
    return series(events(sandbox / run, "step"), "loss");
  };
  const std::vector<double> expected = losses("cpu", {});
  for (const std::string servers : {"0", "2"}) {
    const std::vector<double> actual =
        losses(servers, {"--device", "cuda", "--replicas", gpus, "--servers", servers});
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t at = 0; at < actual.size(); ++at) EXPECT_NEAR(actual[at], expected[at], 1e-3) << servers;
  }
}

// One rank, for the test below to start. After a sum and a broadcast, rank 1 waits to be killed, and rank 0
// starts a sum that can never end.
TEST(NcclRank, DISABLED_InAProcessOfItsOwn) {
  const char* given_folder = std::getenv("CONGRU_TEST_FOLDER");
  const char* host = std::getenv("NCCL_HOSTID");
  if (given_folder == nullptr || host == nullptr) FAIL() << "only NcclOnOneGpu starts this";
  const Path folder = given_folder;
  const Index rank = std::string_view(host) == "rank0" ? 0 : 1;
  const auto gpu = open_gpu(0);
  if (rank == 0) write_atomically(folder / "group", new_gpu_group());
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder / "group"); }));
  const auto collective = join_gpu_group(*gpu, {read_file(folder / "group"), rank, 2, 20});
  check_collective(*gpu, *collective, rank, 2);

  Dense values(*gpu, 1, 1);
  values.upload(std::vector{static_cast<float>(rank + 5)});
  collective->broadcast(std::array{Broadcast{values.view(), 1}});
  collective->finish();
  ASSERT_EQ(values.to_host(), std::vector<float>{6});
  write_atomically(folder / ("done" + std::to_string(rank)), "");
  if (rank == 1) std::this_thread::sleep_for(std::chrono::minutes(3));
  const std::string message = message_of<Error>([&] {
    collective->all_reduce(std::array{values.view()});
    collective->finish();
  });
  EXPECT_TRUE(mentions(message, {"failed", "NCCL_DEBUG"}));
}

// NCCL refuses two ranks on one GPU, unless it takes them for two hosts. This checks logic, and not NVLink.
TEST(NcclOnOneGpu, TwoProcessesReduceAndOneOutlivesTheOther) {
  if (const GpuSurvey survey = find_gpus(); survey.gpus.empty()) GTEST_SKIP() << survey.why_none;
  const Sandbox sandbox;
  const Path log = sandbox / "log";
  const auto command = [&](const std::string& name) {
    return Words{"/usr/bin/env",
                 "NCCL_HOSTID=" + name,
                 "NCCL_SOCKET_IFNAME=lo",
                 "NCCL_IB_DISABLE=1",
                 "CONGRU_TEST_FOLDER=" + sandbox.path().string(),
                 beside_tests("congru_tests"),
                 "--gtest_also_run_disabled_tests",
                 "--gtest_filter=NcclRank.*"};
  };
  Process first({command("rank0"), log});
  Process second({command("rank1"), log});
  ASSERT_TRUE(eventually([&] {
    return std::filesystem::exists(sandbox / "done0") && std::filesystem::exists(sandbox / "done1");
  })) << read_file(log);
  ::kill(second.pid(), SIGKILL);
  EXPECT_EQ(first.wait(60), 0) << read_file(log);
}

}  // namespace
}  // namespace congru::test
