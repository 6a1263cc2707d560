#pragma once

#include "saves/saved_step.h"

namespace congru {

// For each query, the rows with the largest dot products, the largest first. Of equal ones, the lowest id is.
struct TopRows {
  Index count = 0;  // For each query: `k`, or all rows if there are fewer.
  std::vector<Index> ids;
  std::vector<float> scores;
};
// Bad queries are a UsageError. It starts its own threads, which it does not keep. 0 means all cores.
TopRows top_rows(const SavedStep& step, std::string_view name, std::span<const float> queries, Index k,
                 Index threads);

}  // namespace congru
