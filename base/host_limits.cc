#include "base/host_limits.h"

#include <algorithm>
#include <fstream>

namespace congru {
namespace {

// "max", -1 and a missing file all mean no limit.
std::optional<Index> positive_number(std::istream&& file) {
  Index number = 0;
  return file >> number && number > 0 ? std::optional(number) : std::nullopt;
}

void tighten(std::optional<Index>& limit, std::optional<Index> other) {
  if (other) limit = std::min(*other, limit.value_or(*other));
}

// Of a file with a name and a number on each line.
Index sum_of_lines(const Path& path, std::initializer_list<std::string_view> names) {
  std::ifstream file(path);
  Index sum = 0;
  Index number = 0;
  for (std::string name, rest; file >> name >> number && std::getline(file, rest);)
    sum += std::ranges::count(names, name) > 0 ? number : 0;
  return sum;
}

void read_group(const Path& folder, GroupLimits& limits) {
  const auto number_in = [&](const char* name) { return positive_number(std::ifstream(folder / name)); };
  for (const std::optional<Index> limit : {number_in("memory.max"), number_in("memory.limit_in_bytes")}) {
    if (!limit) continue;
    tighten(limits.memory_bytes, limit);
    // The rest is the page cache, which gives way.
    const Path usage = folder / "memory.stat";
    tighten(limits.available_bytes, *limit - std::max(sum_of_lines(usage, {"anon", "shmem"}),
                                                      sum_of_lines(usage, {"total_rss", "total_shmem"})));
  }

  Index quota = number_in("cpu.cfs_quota_us").value_or(0);
  Index period = number_in("cpu.cfs_period_us").value_or(0);
  std::ifstream(folder / "cpu.max") >> quota >> period;
  if (quota > 0 && period > 0) tighten(limits.cores, divide_up(quota, period));
}

}  // namespace

GroupLimits control_group_limits(const Path& root) {
  GroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    // A container may see its own group at the top, under a path that does not exist there.
    Path folder = root / "sys/fs/cgroup" / controllers;
    read_group(folder, limits);
    for (const Path& name : Path(path).relative_path()) read_group(folder /= name, limits);
  }
  return limits;
}

Index available_memory(const Path& root) {
  const Index of_host = 1024 * sum_of_lines(root / "proc/meminfo", {"MemAvailable:"});
  return std::min(of_host, control_group_limits(root).available_bytes.value_or(of_host));
}

}  // namespace congru
