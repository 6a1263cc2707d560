#include "comm/client/row_routing.h"

#include <algorithm>
#include <utility>

namespace congru {

bool RowRouting::is_of(Ids ids) const { return std::ranges::equal(ids, ids_); }

void RowRouting::build(const Layout& layout, ParameterId table, Ids ids) {
  const Index count = std::ssize(ids);
  ids_.assign(ids.begin(), ids.end());
  ranges_.assign(layout.shards(), {0, layout.shards() == 1 ? count : 0});
  if (keeps_order()) return;
  server_of_id_.resize(count);
  regrouped_ids_.resize(count);
  order_.resize(count);
  const TableCut& cut = layout.cut_of(table);
  const Piece* const pieces = &layout.piece(layout.pieces_of(table).first);
  for (Index at = 0; at < count; ++at)
    server_of_id_[at] = static_cast<int>(pieces[cut.part_of(ids[at])].shard);
  for (const int server : server_of_id_) ++ranges_[server].count;
  Index first = 0;
  for (Range& range : ranges_) first += std::exchange(range, {first, 0}).count;
  for (Index at = 0; at < count; ++at) {
    Range& range = ranges_[server_of_id_[at]];
    const Index place = range.first + range.count++;
    order_[place] = at;
    regrouped_ids_[place] = ids[at];
  }
}

std::shared_ptr<const RowRouting> Routings::of(ParameterId table, Ids ids) {
  std::vector<std::shared_ptr<RowRouting>>& recent = recent_[table];
  for (const auto& routing : recent) {
    if (routing->is_of(ids)) return routing;
  }
  const auto unused =
      std::ranges::find_if(recent, [](const auto& routing) { return routing.use_count() == 1; });
  const auto& routing =
      unused != recent.end() ? *unused : recent.emplace_back(std::make_shared<RowRouting>());
  routing->build(layout_, table, ids);
  return routing;
}

}  // namespace congru
