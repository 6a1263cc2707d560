#include "job/table_cut.h"

#include <algorithm>
#include <numeric>

namespace congru {

TableCut::TableCut(Index rows, Index pieces, bool shuffles)
    : rows_(rows),
      pieces_(pieces),
      shuffled_runs_(shuffles && rows > pieces ? rows / pieces : 0),
      divisor_(pieces) {
  if (shuffled_runs_ == 0) return;
  order_.resize(2 * pieces);
  rank_of_part_.resize(pieces);
  std::iota(order_.begin(), order_.begin() + pieces, 0);
  std::ranges::sort(order_.begin(), order_.begin() + pieces, {}, hash_of_id);
  for (int rank = 0; rank < pieces; ++rank) {
    order_[pieces + rank] = order_[rank];
    rank_of_part_[order_[rank]] = rank;
  }
}

}  // namespace congru
