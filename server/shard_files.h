#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/shard.h"

namespace congru {

// The weights that a save does not have: all of a parameter that the store has gained since, and the new rows
// of a table that has grown.
struct UnsavedWeights {
  std::map<PieceId, std::vector<float>> dense;
  std::map<ParameterId, std::vector<SavedRows>> rows;
};
UnsavedWeights unsaved_weights(Shard& shard, const SavedFiles& files, const Loading& loading = {});

// From the files of a checkpoint that any number of shards wrote. The unsaved weights have no optimizer
// state.
void load_shard(Shard& shard, const SavedFiles& files, const UnsavedWeights& unsaved = {},
                const Loading& loading = {});

}  // namespace congru
