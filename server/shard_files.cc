#include "server/shard_files.h"

#include <cmath>

#include "base/error.h"

namespace congru {

bool all_finite(std::span<const float> values) {
  // A count with no early exit becomes vector code.
  unsigned bad = 0;
  for (const float value : values) bad += std::isfinite(value) ? 0 : 1;
  return bad == 0;
}

std::string save_shard(Shard& shard, const Path& path, bool only_finite) {
  std::vector<NamedShape> tensors;
  for (const PieceId piece : shard.pieces()) {
    for (int slot = 0; slot < shard.slots(piece); ++slot) {
      tensors.push_back(saved_tensor(shard.layout(), piece, slot));
    }
  }
  SafetensorsWriter writer(path, tensors);
  std::vector<float> part;
  for (const PieceId piece : shard.pieces()) {
    for (int slot = 0; slot < shard.slots(piece); ++slot) {
      const ConstMatrix values = shard.values(piece, slot);
      for (Index first = 0; first < values.size(); first += Layout::kDensePieceFloats) {
        part.resize(chunk(values.size(), first, Layout::kDensePieceFloats).count);
        shard.device().download(values.data + first, std::as_writable_bytes(std::span(part)));
        shard.device().wait();
        if (only_finite && !all_finite(part)) {
          throw Error("{} is no longer finite, so it was not saved; lower train.rate or set train.clip",
                      shard.layout().parameter(shard.layout().piece(piece)).name);
        }
        writer.write(part);
        shard.note_progress();
      }
    }
  }
  return writer.finish();
}

void load_shard(Shard& shard, const std::vector<std::string>& files) {
  const SavedPieces saved(shard.layout(), files);
  for (const PieceId piece : shard.pieces()) {
    for (int slot = 0; slot < shard.slots(piece); ++slot) {
      fill_slot(shard, piece, slot,
                [&](Index first, std::span<float> values) { saved.read(piece, slot, first, values); });
    }
  }
}

}  // namespace congru
