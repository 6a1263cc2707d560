#include "tests/support/devices.h"

#include <hwy/targets.h>

#include "ops/devices.h"

namespace congru::test {
namespace {

constexpr int kThreads = 3;

// The processor's, widest first, without those that the kernels are not built for.
std::vector<std::int64_t> instruction_sets() {
  std::vector<std::int64_t> sets;
  for (const std::int64_t set : hwy::SupportedAndGeneratedTargets()) {
    if ((set & (CONGRU_UNBUILT_TARGETS)) == 0) sets.push_back(set);
  }
  return sets;
}

std::string name_of_set(std::int64_t set) { return std::string("cpu_") + hwy::TargetName(set); }

}  // namespace

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const std::int64_t set : instruction_sets()) names.push_back(names.empty() ? "cpu" : name_of_set(set));
  names.emplace_back("cuda");
  names.emplace_back("cuda_training");
  return names;
}

void OnEveryDevice::SetUp() {
  if (GetParam().starts_with("cuda")) {
    set_gpu_environment();
    const GpuSurvey survey = find_gpus();
    if (survey.gpus.empty()) GTEST_SKIP() << survey.why_none;
    device_ = open_gpu(0);
    if (GetParam().find("persistent") != std::string::npos)
      device_->set_fast_path(FastPath::kPersistentKernel, FastPathMode::kOnTrial);
    if (!GetParam().ends_with("training")) return;
    device_->set_fast_path(FastPath::kGraphs, FastPathMode::kOnTrial);
    device_->begin_training({.is_ragged = true});
    return;
  }
  for (const std::int64_t set : instruction_sets()) {
    if (GetParam() == name_of_set(set)) hwy::SetSupportedTargetsForTest(set);
  }
  device_ = open_cpu(kThreads);
  const std::string used = "cpu_" + find_cpu().instruction_set;
  hwy::SetSupportedTargetsForTest(0);
  ASSERT_EQ(used, GetParam() == "cpu" ? name_of_set(instruction_sets().front()) : GetParam());
}

}  // namespace congru::test
