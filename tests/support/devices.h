#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "ops/cuda_module.h"

namespace congru::test {

// "cpu" with the widest vectors and three threads, "cpu_" with each narrower instruction set, "cuda", and
// "cuda_training", which pads its products and launches graphs.
std::vector<std::string> device_names();

// Runs a test on each of those. One that this host lacks is reported as skipped.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Device& device() { return *device_; }

 private:
  std::unique_ptr<Device> device_;
};

inline bool is_emulated(const GpuSurvey& survey) {
  return !survey.gpus.empty() && survey.gpus.front().name == "Emulated GPU";
}

inline std::string name_of_case(const testing::TestParamInfo<std::string>& info) { return info.param; }

#define CONGRU_ON_EVERY_DEVICE(Suite)    \
  class Suite : public OnEveryDevice {}; \
  INSTANTIATE_TEST_SUITE_P(Conformance, Suite, testing::ValuesIn(device_names()), name_of_case)

}  // namespace congru::test
