#include "tests/emulator/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <sstream>

namespace congru::emulator {
namespace {

// In the order of Fault.
constexpr std::array<std::string_view, 12> kFaultNames{"none",
                                                       "no_memory",
                                                       "crash",
                                                       "wrong_product",
                                                       "wrong_gru",
                                                       "wrong_reverse_gru",
                                                       "refused_cluster",
                                                       "refused_capture",
                                                       "wrong_replay",
                                                       "hung_collective",
                                                       "failed_collective",
                                                       "wrong_sum"};

[[noreturn]] void refuse(const std::string& word, const std::string& wanted) {
  fmt::print(stderr,
             "error: CONGRU_EMULATOR has \"{}\", but {}. Spaces separate settings; see docs/emulator.md\n",
             word, wanted);
  std::_Exit(2);
}

int number_in(const std::string& text, const std::string& word,
              const char* wanted = "it needs a whole number, from 0 to 2147483647") {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < 0) refuse(word, wanted);
  return number;
}

// Such as "0,1/2,3".
std::map<int, int> nvlink_groups_in(const std::string& text, const std::string& word) {
  std::map<int, int> group_of_gpu;
  std::istringstream groups(text);
  int number = 0;
  for (std::string group; std::getline(groups, group, '/'); ++number) {
    std::istringstream members(group);
    for (std::string gpu; std::getline(members, gpu, ',');)
      group_of_gpu[number_in(gpu, word, "it needs groups of GPUs, such as 0,1/2,3")] = number;
  }
  return group_of_gpu;
}

}  // namespace

Settings parse_settings(std::string_view text) {
  Settings settings;
  const std::map<std::string, int*> numbers{{"gpus", &settings.gpus},
                                            {"memory_mib", &settings.memory_mib},
                                            {"architecture", &settings.architecture},
                                            {"multiprocessors", &settings.multiprocessors},
                                            {"driver", &settings.driver},
                                            {"runtime", &settings.runtime},
                                            {"cublas", &settings.cublas},
                                            {"cudnn", &settings.cudnn},
                                            {"nccl", &settings.nccl},
                                            {"seed", &settings.seed},
                                            {"fault_gpu", &settings.fault_gpu},
                                            {"fault_after", &settings.fault_after},
                                            {"fault_batch", &settings.fault_batch},
                                            {"fault_width", &settings.fault_width}};
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(word.size(), key.size() + 1));
    if (numbers.contains(key)) {
      *numbers.at(key) = number_in(value, word);
    } else if (key == "nvlink") {
      settings.nvlink_group = nvlink_groups_in(value, word);
    } else if (key == "log") {
      settings.log = value;
      if (!std::ofstream(value, std::ios::app)) refuse(word, "that file cannot be written");
    } else if (key == "fault") {
      const auto* const name = std::ranges::find(kFaultNames, value);
      if (name == kFaultNames.end())
        refuse(word, fmt::format("the faults are {}", fmt::join(kFaultNames, ", ")));
      settings.fault = static_cast<Fault>(name - kFaultNames.begin());
    } else {
      std::string keys;
      for (const auto& entry : numbers) keys += entry.first + ", ";
      refuse(word, fmt::format("the settings are {}fault, log and nvlink", keys));
    }
    if (settings.multiprocessors == 0) refuse(word, "a GPU needs one");
    if (settings.gpus > 64) refuse(word, "64 GPUs is the most");
  }
  const int highest = std::max(settings.fault_gpu,
                               settings.nvlink_group.empty() ? -1 : settings.nvlink_group.rbegin()->first);
  if (highest >= settings.gpus)
    refuse(fmt::format("gpus={}", settings.gpus),
           fmt::format("it also names GPU {}, and they count from 0", highest));
  return settings;
}

}  // namespace congru::emulator
