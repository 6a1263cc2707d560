#include "ops/capabilities.h"

#include "ops/devices.h"
#include "ops/known_answers.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

// A GRU is tried at a width that the persistent kernel runs in one block, and at one that needs a cluster.
void check_row(Device& device, const Capability& row) {
  for (const bool full_lanes : {false, true}) {
    GruUses grus{.full_lanes = full_lanes};
    if (row.use.operation == Operation::kGru) grus.shapes = {{24, 16, 2, !full_lanes}, {24, 136}};
    for (const std::string& note : check_known_answers(device, row.precision, {&row.use, 1}, grus))
      ADD_FAILURE() << "in " << name_of(row.precision) << ", " << note;
  }
}

TEST(Capabilities, EveryRowForTheCpuRuns) {
  const auto cpu = open_cpu(2);
  for (const Capability& row : capabilities()) {
    if (row.backend != Backend::kCpu) continue;
    EXPECT_NO_THROW(check_row(*cpu, row)) << name_of(row.use);
  }
}

TEST(Capabilities, EveryRowForCudaRunsOnAGpuThatItAdmits) {
  set_gpu_environment();
  const GpuSurvey survey = find_gpus();
  if (survey.gpus.empty()) GTEST_SKIP() << survey.why_none;
  for (const Capability& row : capabilities()) {
    if (row.backend != Backend::kCuda || row.oldest_architecture > survey.gpus[0].architecture ||
        row.oldest_cudnn > survey.cudnn)
      continue;
    EXPECT_NO_THROW(check_row(*open_gpu(0, row.precision), row));
  }
}

}  // namespace
}  // namespace congru::test
