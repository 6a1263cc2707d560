#pragma once

#include "tests/support/program.h"

namespace congru::test {

// Runs one test of congru_ranks as the program of `congru run`.
class UsersProgram : public testing::Test {
 protected:
  Words command(const std::string& test, const Words& flags = {}, const Words& variables = {}) const {
    return Words{"run", "--workers", "3", "--servers", "2", "--device", "cpu", "--out", sandbox / "out"} +
           flags + Words{"--", "env", "SCRATCH=" + sandbox.path().string()} + variables +
           Words{beside_tests("congru_ranks"), "--gtest_filter=Ranks." + test};
  }
  void expect_pass(const std::string& test, const Words& flags = {}) const {
    const Ended ended = congru(command(test, flags));
    EXPECT_TRUE(succeeded(ended)) << ended.out;
    EXPECT_TRUE(mentions(ended.out, {"[worker/0] [  PASSED  ] 1 test."}));
  }
  // It has taken three steps.
  pid_t await_task(const std::string& name) const {
    const Path printed = sandbox / "out/logs/worker-0.out";
    EXPECT_TRUE(eventually(
        [&] { return std::filesystem::exists(printed) && mentions(read_file(printed), {"under way"}); }));
    return task_pids(sandbox / "out").at(name);
  }

  // The same, by itself.
  Command alone(const std::string& test, const Words& variables = {}) const {
    return {.arguments = {beside_tests("congru_ranks"), "--gtest_filter=Ranks." + test},
            .output = sandbox / "alone",
            .environment = Words{"SCRATCH=" + sandbox.path().string()} + variables};
  }

  Sandbox sandbox;
};

}  // namespace congru::test
