#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "job/job.h"

namespace congru {

// A column that a reader wants.
struct ColumnRole {
  std::string_view key;  // In data.columns.
  // In small letters, without spaces or underscores. The second list counts only if none of the first is
  // there.
  std::vector<std::string_view> usual_names;
  std::vector<std::string_view> other_names;
  bool required = true;
};

struct TableHeader {
  char separator = ',';
  Index line = 0;
  Index lines_above = 0;  // That are not blank.
  std::vector<std::string> names;
  std::vector<std::optional<Index>> columns;  // By role, from 0.
};

// Finds the separator, the header below any title, and each role's column. A column that is missing, or one
// of two that would do, is a UsageError.
TableHeader find_header(const Path& path, const DataSpec& data, std::span<const ColumnRole> roles);

}  // namespace congru
