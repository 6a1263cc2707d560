#pragma once

#include <vector>

#include "job/model_info.h"

namespace congru {

constexpr int kStoreFormat = 3;

// How often a parameter has had no gradient. That counts neither for Adam nor for the age of rows.
struct Skipped {
  Index updates = 0;
  Index steps = 0;  // Fewer with staleness, where each slice is an update.
};

// How a store's shards are to read its save.
struct Loading {
  int format = kStoreFormat;
  std::vector<Skipped> skipped;            // By parameter, or empty.
  std::vector<ParameterId> misfits;        // Saved in another shape, so not loaded.
  std::vector<ParameterId> without_state;  // Saved with another rule.
};

}  // namespace congru
