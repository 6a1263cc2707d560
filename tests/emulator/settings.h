#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace congru::emulator {

enum class Fault : std::uint8_t {
  kNone,
  kNoMemory,
  kCrash,
  kWrongProduct,
  kWrongGru,
  kWrongReverseGru,
  kRefusedCluster,
  kRefusedCapture,
  kWrongReplay,
  kHungCollective,
  kFailedCollective,
  kWrongSum,
};

// docs/emulator.md explains each. Versions are numbered as their libraries number them.
struct Settings {
  int gpus = 1;
  int memory_mib = 16384;
  int architecture = 90;
  int multiprocessors = 132;
  std::map<int, int> nvlink_group;  // By GPU.
  int driver = 13000;
  int runtime = 13000;
  int cublas = 130100;
  int cudnn = 91900;
  int nccl = 22809;
  int seed = 1;
  Fault fault = Fault::kNone;
  int fault_gpu = -1;
  int fault_after = 0;
  int fault_width = 0;
  int fault_batch = 0;
  std::string log;
};

// From words of the form key=value. A later one replaces an earlier one.
Settings parse_settings(std::string_view text);

}  // namespace congru::emulator
