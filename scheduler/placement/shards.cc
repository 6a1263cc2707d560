#include "scheduler/placement/shards.h"

#include <algorithm>

namespace congru {

std::vector<Index> assign_pieces(const Layout& layout, Index shards) {
  std::vector<Index> shard_of_piece(layout.piece_count());
  std::vector<PieceId> dense;
  Index dealt = 0;
  for (PieceId id = 0; id < layout.piece_count(); ++id) {
    if (layout.parameter(layout.piece(id)).by_rows()) {
      shard_of_piece[id] = dealt++ % shards;
    } else {
      dense.push_back(id);
    }
  }
  std::ranges::stable_sort(dense, std::greater{}, [&](PieceId id) { return layout.piece(id).size(); });
  std::vector<Index> load(shards);
  for (const PieceId id : dense) {
    const auto lightest = std::ranges::min_element(load);
    shard_of_piece[id] = lightest - load.begin();
    *lightest += layout.piece(id).size();
  }
  return shard_of_piece;
}

}  // namespace congru
