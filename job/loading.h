#pragma once

#include <string>
#include <string_view>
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

// congru.torch keeps what a float32 cannot hold of a buffer in such a parameter. Before format 3 it was
// zeros.
inline bool holds_low_bits(std::string_view name) { return name.ends_with(":low bits"); }

// torch.compile puts this prefix into a model's names, and format 2 has it.
inline std::string without_compiler_prefix(std::string name) {
  constexpr std::string_view kPrefix = "_orig_mod.";
  for (std::size_t at = name.find(kPrefix); at != std::string::npos; at = name.find(kPrefix, at))
    name.erase(at, kPrefix.size());
  return name;
}

}  // namespace congru
