#include "server/shard_files.h"

#include <algorithm>
#include <cmath>

namespace congru {

bool all_finite(std::span<const float> values) {
  // A count with no early exit becomes vector code.
  unsigned bad = 0;
  for (const float value : values) bad += std::isfinite(value) ? 0 : 1;
  return bad == 0;
}

UnsavedWeights unsaved_weights(Shard& shard, const std::vector<std::string>& files) {
  const SavedPieces saved(shard.layout(), files);
  UnsavedWeights unsaved;
  for (const PieceId id : shard.pieces()) {
    const Piece& piece = shard.layout().piece(id);
    const Index first = saved.rows_of(id) * piece.cols;
    if (first == piece.size()) continue;
    shard.update_blocks(shard.update_left());
    std::vector<float>& rest = unsaved[id] = std::vector<float>(piece.size() - first);
    shard.device().download(shard.values(id, kWeightSlot).data + first,
                            std::as_writable_bytes(std::span(rest)));
    shard.device().wait();
    shard.note_progress();
  }
  return unsaved;
}

void load_shard(Shard& shard, const std::vector<std::string>& files, const UnsavedWeights& unsaved) {
  const SavedPieces saved(shard.layout(), files);
  for (ParameterId table = 0; table < shard.layout().parameter_count(); ++table) {
    if (IdTable* const by_id = shard.id_table(table)) by_id->load(saved, [&] { shard.note_progress(); });
  }
  for (const PieceId piece : shard.pieces()) {
    const auto kept = unsaved.find(piece);
    const Index rows = kept == unsaved.end() ? shard.layout().piece(piece).rows : saved.rows_of(piece);
    for (int slot = 0; slot < shard.slots(piece); ++slot) {
      const Index in_files = rows * shard.values(piece, slot).cols;
      fill_slot(shard, piece, slot, [&](Index first, std::span<float> values) {
        const Index count = std::clamp<Index>(in_files - first, 0, std::ssize(values));
        if (count > 0) saved.read(piece, slot, first, values.first(count));
        const std::span<float> rest = values.subspan(count);
        std::ranges::fill(rest, 0.0F);
        if (slot == kWeightSlot && !rest.empty())
          std::copy_n(kept->second.begin() + (first + count - in_files), rest.size(), rest.begin());
      });
    }
  }
}

}  // namespace congru
