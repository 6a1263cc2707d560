#pragma once

#include "ops/devices.h"
#include "tests/support/devices.h"
#include "tests/support/program.h"

namespace congru::test {

// For tests on whatever GPUs there are, real or emulated.
class OnGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (survey.gpus.empty()) GTEST_SKIP() << survey.why_none;
  }

  Path train(const std::string& job, const Words& flags) {
    Path run = sandbox / ("run" + std::to_string(++runs_));
    const Ended ended = congru(Words{"train", job, "--out", run} + flags);
    EXPECT_TRUE(succeeded(ended));
    // A fast path that has given way would hide its fault.
    EXPECT_FALSE(mentions(ended.err, {"is not used"})) << ended.err;
    // A replaced worker would hide a crash.
    EXPECT_TRUE(events(run, "lost").empty());
    return run;
  }

  GpuSurvey survey = find_gpus();
  Sandbox sandbox;

 private:
  int runs_ = 0;
};

}  // namespace congru::test
