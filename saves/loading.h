#pragma once

#include <string>
#include <vector>

#include "job/model_info.h"
#include "saves/digest.h"

namespace congru {

constexpr int kStoreFormat = 3;
// In place of that of a built-in run's data.
constexpr const char* kStoreFingerprint = "store";

// The paths of a checkpoint's files. Each shard that wrote it has a whole one, and then any deltas.
using SavedFiles = std::vector<std::vector<std::string>>;

// A shard's file, with what a delta from it must know.
struct SavedShard {
  std::string checksum;
  Index deltas = 0;  // In its chain, as are the bytes.
  Index bytes = 0;
  Digests digests;
};

// What a shard is told about deltas when it saves.
struct Lineage {
  std::string parent;           // The checksum of its file in the folder's newest checkpoint, if any.
  bool is_next_parent = false;  // Otherwise the next delta is from the same parent as before.
};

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
