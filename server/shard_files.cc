#include "server/shard_files.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "server/starting_weights.h"

namespace congru {

bool all_finite(std::span<const float> values) {
  // A count with no early exit becomes vector code.
  unsigned bad = 0;
  for (const float value : values) bad += std::isfinite(value) ? 0 : 1;
  return bad == 0;
}

UnsavedWeights unsaved_weights(Shard& shard, const std::vector<std::string>& files, const Loading& loading) {
  const SavedPieces saved(shard.layout(), files, loading.misfits);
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

void load_shard(Shard& shard, const std::vector<std::string>& files, const UnsavedWeights& unsaved,
                const Loading& loading) {
  const Layout& layout = shard.layout();
  const SavedPieces saved(layout, files, loading.misfits);
  const std::set without_state(loading.without_state.begin(), loading.without_state.end());
  for (ParameterId table = 0; table < layout.parameter_count(); ++table) {
    IdTable* const by_id = shard.id_table(table);
    if (by_id != nullptr && std::ranges::count(loading.misfits, table) == 0)
      by_id->load(saved, !without_state.contains(table), [&] { shard.note_progress(); });
  }
  for (const PieceId piece : shard.pieces()) {
    const ParameterId parameter = layout.piece(piece).parameter;
    if (loading.format < 3 && holds_low_bits(layout.parameter(parameter).name)) continue;
    const auto kept = unsaved.find(piece);
    const Index rows = kept == unsaved.end() ? layout.piece(piece).rows : saved.rows_of(piece);
    const int slots = std::min(shard.slots(piece), without_state.contains(parameter) ? 1 : kMostSlots);
    for (int slot = 0; slot < slots; ++slot) {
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
  // Format 2 has random values there, which congru.torch hid.
  if (loading.format < 3) zero_padding_rows(shard);
}

}  // namespace congru
