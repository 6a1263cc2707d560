#pragma once

#include <string_view>
#include <vector>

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
  bool recurs = false;     // Its cells are names that many rows share, as labels are.
  Index usual_number = 0;  // In a table without a header, or 0 if it must be given.
};

using ColumnRoles = std::vector<ColumnRole>;

// What each kind reads, in this order: a text; a text and a label; a session, an item, a time and a date; a
// source and a target.
ColumnRoles training_columns(ModelKind kind);
// Those that a prediction needs, which come first.
ColumnRoles input_columns(ModelKind kind);

}  // namespace congru
