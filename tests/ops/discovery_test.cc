#include <sched.h>

#include "base/host_limits.h"
#include "ops/devices.h"
#include "ops/nvlink.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

TEST(Discovery, CoresAreThoseOfTheAffinity) {
  cpu_set_t before;
  ASSERT_EQ(::sched_getaffinity(0, sizeof before, &before), 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(::sched_getcpu(), &one);
  ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(find_cpu().cores, 1);
  ::sched_setaffinity(0, sizeof before, &before);
}

TEST(Discovery, TheTightestControlGroupCounts) {
  const Sandbox root;
  root.write("proc/self/cgroup", "0::/pod/job\n");
  EXPECT_EQ(control_group_limits(root.path()).cores, std::nullopt);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "9000\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "7000\n");
  EXPECT_EQ(control_group_limits(root.path()).cores, 3);
  EXPECT_EQ(control_group_limits(root.path()).memory_bytes, 7000);
}

TEST(Discovery, ControlGroupsOfVersionOneInAContainer) {
  const Sandbox root;
  root.write("proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(control_group_limits(root.path()).cores, 1);
  EXPECT_EQ(control_group_limits(root.path()).memory_bytes, 4096);
}

TEST(Discovery, AnNvlinkGroupIsLinkedThroughout) {
  EXPECT_EQ(group_linked(5, [](Index a, Index b) { return b - a == 2 && b < 4; }),
            (NvlinkGroups{{0, 2}, {1, 3}}));
  EXPECT_EQ(group_linked(3, [](Index a, Index b) { return b - a == 1; }), (NvlinkGroups{{0, 1}}));
}

}  // namespace
}  // namespace congru::test
