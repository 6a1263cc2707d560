#pragma once

#include <optional>

#include "base/file.h"

namespace congru {

struct GroupLimits {
  std::optional<Index> cores;  // A share of processor time, rounded up.
  std::optional<Index> memory_bytes;
  std::optional<Index> available_bytes;
};

// The tightest limits that this process's control groups, of version 1 or 2, and their ancestors set. `root`
// is "/" but in tests.
GroupLimits control_group_limits(const Path& root);
// What this process can still take, of the host's memory and of its groups'.
Index available_memory(const Path& root);

}  // namespace congru
