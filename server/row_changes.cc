#include "server/row_changes.h"

namespace congru {

void RowChanges::add_place(Index place, Index part) {
  ++counts_[part];
  ++rows_;
  if (has(place)) return;
  if (place >= std::ssize(is_listed_)) is_listed_.resize(place + place / 4 + 1);
  is_listed_[place] = true;
  places_.push_back(static_cast<Place>(place));
}

void RowChanges::change(Ids places, const StoredRows& values, const TableCut& cut,
                        const std::function<Index(Index)>& id_of) {
  std::vector<Index> first_changed;
  std::vector<Index> ids;
  for (Index at = 0; at < std::ssize(places); ++at) {
    if (places[at] == IdMap::kNowhere || has(places[at])) continue;
    add_place(first_changed.emplace_back(places[at]), cut.part_of(ids.emplace_back(id_of(at))));
  }
  const Range cols = values.form().floats.front();
  const Index each = divide_up(1 << 14, cols.count);
  std::vector<float> room(std::min(each, std::ssize(ids)) * cols.count);
  for (Index first = 0; first < std::ssize(ids); first += each) {
    const Matrix weights{room.data(), chunk(std::ssize(ids), first, each).count, cols.count};
    values.peek(Ids(first_changed).subspan(first, weights.rows), cols, weights);
    for (Index at = 0; at < weights.rows; ++at)
      replaced_.remove_row(ids[first + at], weights.row(at), cols.count);
  }
}

void RowChanges::add(Index place, Index part) {
  add_place(place, part);
  if (place >= std::ssize(is_new_)) is_new_.resize(is_listed_.size());
  is_new_[place] = true;
}

void RowChanges::drop(Index place, Index part, Index id) {
  --counts_[part];
  --rows_;
  if (place < std::ssize(is_new_) && is_new_[place]) return;
  dropped_[part].push_back(id);
  ++dropped_count_;
}

}  // namespace congru
