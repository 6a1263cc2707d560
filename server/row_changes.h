#pragma once

#include <vector>

#include "job/table_cut.h"
#include "saves/digest.h"
#include "server/stored_rows.h"

namespace congru {

// Which rows of a store have changed since it was saved, by their places in it. A place may lose its row, and
// get another.
class RowChanges {
 public:
  using Place = std::uint32_t;

  explicit RowChanges(Index pieces) : counts_(pieces), dropped_(pieces) {}

  bool has(Index place) const { return place < std::ssize(is_listed_) && is_listed_[place]; }
  // Before those rows change. `id_of` is given an index into `places`. Some may be IdMap::kNowhere.
  void change(Ids places, const StoredRows& values, const TableCut& cut,
              const std::function<Index(Index)>& id_of);
  void add(Index place, Index part);
  // Of a place that it has.
  void drop(Index place, Index part, Index id);

  // In no order. Some may have no row now.
  const std::vector<Place>& places() const { return places_; }
  Index rows() const { return rows_; }
  Index rows_in(Index part) const { return counts_[part]; }
  Index dropped() const { return dropped_count_; }
  const std::vector<Index>& dropped_in(Index part) const { return dropped_[part]; }
  // What the saved digest loses.
  Digest replaced() const { return replaced_; }

 private:
  void add_place(Index place, Index part);

  std::vector<bool> is_listed_;  // By place, as is the next.
  std::vector<bool> is_new_;     // Its row was not saved.
  std::vector<Place> places_;
  std::vector<Index> counts_;  // By part, as is the next.
  std::vector<std::vector<Index>> dropped_;
  Index rows_ = 0;
  Index dropped_count_ = 0;
  Digest replaced_;
};

}  // namespace congru
