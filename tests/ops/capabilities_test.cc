#include "ops/capabilities.h"

#include "ops/dense.h"
#include "ops/error.h"
#include "ops/known_answers.h"
#include "tests/support/guarded_device.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

TEST(Capabilities, EveryRowForTheCpuRuns) {
  const auto cpu = open_cpu(2);
  for (const Capability& row : capabilities()) {
    if (row.backend != Backend::kCpu) continue;
    EXPECT_NO_THROW(check_known_answers(*cpu, row.precision, {&row.use, 1})) << name_of(row.use);
  }
}

TEST(Capabilities, EveryRowForCudaRunsOnAGpuThatItAdmits) {
  const GpuSurvey survey = find_gpus();
  if (survey.gpus.empty()) GTEST_SKIP() << survey.why_none;
  for (const Capability& row : capabilities()) {
    if (row.backend != Backend::kCuda || row.oldest_architecture > survey.gpus[0].architecture ||
        row.oldest_cudnn > survey.cudnn)
      continue;
    EXPECT_NO_THROW(check_known_answers(*open_gpu(0, row.precision), row.precision, {&row.use, 1}));
  }
}

TEST(KnownAnswers, PassOnASoundDeviceAndCatchAFaultyOneAtAnyPrecision) {
  for (const Capability& row : capabilities()) {
    GuardedDevice sound;
    EXPECT_NO_THROW(check_known_answers(sound, row.precision, {&row.use, 1})) << name_of(row.use);
    if (row.use.operation != Operation::kSoftmax && row.use.operation != Operation::kSampledSoftmax) continue;
    GuardedDevice faulty({.skips_products = true});
    EXPECT_TRUE(mentions(message_of<Error>([&] {
                           check_known_answers(faulty, row.precision, {&row.use, 1});
                         }),
                         {name_of(row.use), "where the CPU gives"}));
  }
}

TEST(GuardedDevice, IsAsStrictAsItClaims) {
  GuardedDevice device;
  GuardedDevice other;
  Dense own(device, 1, 2);
  Dense foreign(other, 1, 2);
  EXPECT_THROW(device.copy(foreign.view(), own.view(), Write::kAssign), Error);

  own.upload(std::vector<float>{1, 2});
  std::vector<float> host;
  own.download(host);
  EXPECT_EQ(host, (std::vector<float>{0, 0}));
  device.wait();
  EXPECT_EQ(host, (std::vector<float>{1, 2}));
  EXPECT_DEATH(*static_cast<volatile float*>(own.data()) = 1, "");
}

}  // namespace
}  // namespace congru::test
