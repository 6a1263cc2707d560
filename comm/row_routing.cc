#include "comm/row_routing.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace congru {

bool ServerMap::holds_part_of(Index server, ParameterId parameter) const {
  const Range pieces = layout.pieces_of(parameter);
  const auto holders = std::span(server_of_piece).subspan(pieces.first, pieces.count);
  return std::ranges::find(holders, server) != holders.end();
}

bool RowRouting::is_of(Ids ids) const { return !ranges_.empty() && std::ranges::equal(ids, ids_); }

void RowRouting::build(const ServerMap& map, ParameterId table, Ids ids) {
  const Index count = std::ssize(ids);
  ids_.assign(ids.begin(), ids.end());
  order_.resize(count);
  if (map.servers == 1) {
    ranges_.assign(1, {0, count});
    regrouped_ids_ = ids_;
    return std::iota(order_.begin(), order_.end(), 0);
  }
  ranges_.assign(map.servers, {});
  server_of_id_.resize(count);
  regrouped_ids_.resize(count);
  const TableCut cut = map.layout.cut_of(table);
  for (Index at = 0; at < count; ++at) {
    const Index server = map.server_of_piece[cut.piece_of(ids[at])];
    server_of_id_[at] = static_cast<int>(server);
    ++ranges_[server].count;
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
