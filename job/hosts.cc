#include "job/hosts.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {

Host as_found(const Host& described, Host found) {
  found.name = described.name;
  found.address = described.address;
  found.labels = described.labels;
  if (described.only_named) return found;
  if (described.cores) found.cores = described.cores;
  if (described.memory_bytes && found.memory_bytes)
    found.memory_bytes = std::min(described.memory_bytes, found.memory_bytes);
  if (described.gpus.size() < found.gpus.size()) found.gpus.resize(described.gpus.size());
  for (std::vector<Index>& group : found.nvlink)
    std::erase_if(group, [&](Index ordinal) { return ordinal >= std::ssize(found.gpus); });
  std::erase_if(found.nvlink, [](const std::vector<Index>& group) { return group.size() < 2; });
  return found;
}

std::vector<std::string> shortfalls(const Host& described, const Host& found) {
  // The kernel and the driver keep some of what is installed.
  const auto less = [](Index has, Index wanted) { return has < wanted - wanted / 10; };
  std::vector<std::string> lacks;
  if (described.memory_bytes && found.memory_bytes && less(*found.memory_bytes, *described.memory_bytes)) {
    lacks.push_back(fmt::format("{} of memory, not {}", in_units(*found.memory_bytes),
                                in_units(*described.memory_bytes)));
  }
  if (found.gpus.size() < described.gpus.size()) {
    lacks.push_back(fmt::format("{}, not {}", counted(std::ssize(found.gpus), "GPU"), described.gpus.size()));
  } else if (!described.gpus.empty() && less(found.gpus[0].memory_bytes, described.gpus[0].memory_bytes)) {
    lacks.push_back(fmt::format("GPUs of {}, not {}", in_units(found.gpus[0].memory_bytes),
                                in_units(described.gpus[0].memory_bytes)));
  }
  if (!described.cpu_bfloat16.empty() && found.cpu_bfloat16.empty())
    lacks.emplace_back("a processor without bf16");
  return lacks;
}

}  // namespace congru
