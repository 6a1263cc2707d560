#include "ops/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <limits>

#include "base/error.h"

namespace congru::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceInEveryRound) {
  ThreadPool pool(4, std::chrono::milliseconds(1));
  for (Index round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 23);
    pool.run(std::ssize(runs), [&](Index task, int /*thread*/) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPool, AnErrorOnAHelperReachesTheCaller) {
  ThreadPool pool(2, {});
  std::atomic<bool> helper_came = false;
  const auto fail_on_helper = [&](Index /*task*/, int thread) {
    if (thread == 0) return helper_came.wait(false);
    helper_came = true;
    helper_came.notify_all();
    throw Error("from a helper");
  };
  EXPECT_THROW(pool.run(2, fail_on_helper), Error);
  EXPECT_NO_THROW(pool.run(2, [](Index /*task*/, int /*thread*/) {}));
}

TEST(ThreadPool, FlushesDenormalsOnlyInsideARound) {
  const auto half_of_smallest = [] {
    const volatile float smallest = std::numeric_limits<float>::min();
    return smallest / 2;
  };
  ThreadPool pool(2, {});
  std::vector<float> inside(64, 1);
  pool.run(64, [&](Index task, int /*thread*/) { inside[task] = half_of_smallest(); });
  EXPECT_EQ(inside, std::vector<float>(64, 0));
  EXPECT_GT(half_of_smallest(), 0);
}

}  // namespace
}  // namespace congru::cpu
