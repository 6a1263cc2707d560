#pragma once

#include <vector>

#include "job/layout.h"

namespace congru {

// The shard of each piece. A table's pieces are dealt round, so that every shard serves an equal part of its
// rows. Dense pieces, which all travel in every step, are balanced by size.
std::vector<Index> assign_pieces(const Layout& layout, Index shards);

}  // namespace congru
