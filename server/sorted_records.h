#pragma once

#include "server/row_changes.h"
#include "server/row_store.h"

namespace congru {

// Frozen rows that are to be saved with their ids.
struct FrozenRecords {
  using KeyVisitor = std::function<void(IdMap::Key key, Index place)>;

  const IdFields& names;
  FrozenRows* matrix = nullptr;
  std::vector<Range> fields;  // Its columns.
  // It leaves out the places that have no row.
  std::function<void(Ids places, const KeyVisitor&)> each_key;
  std::vector<Index> counts;                  // By part, if all are saved.
  std::shared_ptr<const RowChanges> changes;  // Otherwise.
  Index run = 1;                              // So many places in a row belong to one piece; see IdMap.
};

// Has the snapshot write them, piece by piece and in the order of their ids. Its tasks do the sorting.
void add_sorted_records(Snapshot& snapshot, const TableShare& share, FrozenRecords records);

}  // namespace congru
