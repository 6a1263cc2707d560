#include "comm/client/row_routing.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace congru {

bool RowRouting::is_of(Ids ids) const { return !ranges_.empty() && std::ranges::equal(ids, ids_); }

void RowRouting::build(const Layout& layout, ParameterId table, Ids ids) {
  const Index count = std::ssize(ids);
  ids_.assign(ids.begin(), ids.end());
  const Index numbered = std::min(count, std::ssize(order_));
  order_.resize(count);
  if (layout.shards() == 1) {
    ranges_.assign(1, {0, count});
    return std::iota(order_.begin() + numbered, order_.end(), numbered);
  }
  ranges_.assign(layout.shards(), {});
  server_of_id_.resize(count);
  regrouped_ids_.resize(count);
  const TableCut cut = layout.cut_of(table);
  server_of_part_.clear();
  for (PieceId piece = layout.pieces_of(table).first; piece < layout.pieces_of(table).end(); ++piece)
    server_of_part_.push_back(static_cast<int>(layout.piece(piece).shard));
  for (Index at = 0; at < count; ++at) {
    server_of_id_[at] = server_of_part_[cut.part_of(ids[at])];
    ++ranges_[server_of_id_[at]].count;
  }
  Index first = 0;
  for (Range& range : ranges_) first += std::exchange(range, {first, 0}).count;
  for (Index at = 0; at < count; ++at) {
    Range& range = ranges_[server_of_id_[at]];
    const Index place = range.first + range.count++;
    order_[place] = at;
    regrouped_ids_[place] = ids[at];
  }
}

}  // namespace congru
