#pragma once

#include <functional>
#include <vector>

#include "ops/matrix.h"

namespace congru {

// Some rows of a saved table, on the host.
struct SavedRows {
  std::vector<Index> ids;
  std::vector<Index> last_steps;          // Of a table for any id.
  std::vector<std::vector<float>> slots;  // A row of each for every id.
  std::vector<Index> dropped;  // Ids that lose the rows which earlier ones gave them, first of all.

  ConstMatrix slot(std::size_t number) const {
    return {slots[number].data(), std::ssize(ids),
            ids.empty() ? 0 : std::ssize(slots[number]) / std::ssize(ids)};
  }
};

// It may change them.
using RowsVisitor = std::function<void(SavedRows&)>;

}  // namespace congru
