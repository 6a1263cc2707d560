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
