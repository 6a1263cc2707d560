#pragma once

#include "server/row_store.h"

namespace congru {

// Has the snapshot write a map's records, piece by piece and in the order of their ids. The map's lists are
// the pieces, and `widths` divides a record among the fields. The sorting is done by the snapshot's tasks.
std::shared_ptr<FrozenRows> add_sorted_records(Snapshot& snapshot, const TableShare& share, const IdMap& map,
                                               const IdFields& fields, const std::vector<Index>& widths);

}  // namespace congru
