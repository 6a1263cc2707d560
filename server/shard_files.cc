#include "server/shard_files.h"

#include <cmath>

namespace congru {

bool all_finite(std::span<const float> values) {
  // A count with no early exit becomes vector code.
  unsigned bad = 0;
  for (const float value : values) bad += std::isfinite(value) ? 0 : 1;
  return bad == 0;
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
