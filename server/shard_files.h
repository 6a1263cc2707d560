#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/shard.h"

namespace congru {

// By piece, the weights at its end that a save does not have: all of a parameter that the store has gained
// since, and the new rows of a table that has grown.
using UnsavedWeights = std::map<PieceId, std::vector<float>>;
UnsavedWeights unsaved_weights(Shard& shard, const std::vector<std::string>& files,
                               const Loading& loading = {});

// From the files of a checkpoint that any number of shards wrote. The unsaved weights have no optimizer
// state.
void load_shard(Shard& shard, const std::vector<std::string>& files, const UnsavedWeights& unsaved = {},
                const Loading& loading = {});

// Calls fill(first, values) for consecutive parts of a slot, and moves each to the device.
template <class Fill>
void fill_slot(Shard& shard, PieceId piece, int slot, const Fill& fill) {
  const Matrix target = shard.values(piece, slot);
  std::vector<float> part;
  for (Index first = 0; first < target.size(); first += Layout::kDensePieceFloats) {
    part.resize(chunk(target.size(), first, Layout::kDensePieceFloats).count);
    fill(first, std::span(part));
    shard.device().upload(std::as_bytes(std::span(part)), target.data + first);
    shard.note_progress();
  }
}

bool all_finite(std::span<const float> values);

}  // namespace congru
