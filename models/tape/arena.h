#pragma once

#include <vector>

#include "base/index.h"

namespace congru {

// The floats to allocate for an arena. Batches differ a little, so that the next one most likely fits.
constexpr Index with_spare_room(Index floats) { return floats + floats / 8; }

// Lays out blocks of floats in one piece of memory. Blocks that are not needed at the same time share it.
class Arena {
 public:
  void clear() { blocks_.clear(); }
  // Returns the number of a block that is needed at that time.
  Index add(Index floats, Index time);
  void keep_until(Index block, Index time);
  // Gives each block its offset, and returns the floats of the whole. In a steady layout, each block has room
  // for the most that it has needed in any. So the offsets soon stay the same, as a GPU's graphs need.
  Index lay_out(bool steady = false);
  Index offset(Index block) const { return blocks_[block].offset; }

 private:
  struct Block {
    Index floats;
    Index first_time;
    Index last_time;
    Index offset = 0;
  };

  std::vector<Block> blocks_;
  std::vector<Index> steady_floats_;  // By block.
  std::vector<const Block*> in_use_;  // By offset.
};

}  // namespace congru
