#include "models/tape/arena.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

namespace {

// NVIDIA's quickest kernels want 256 bytes.
constexpr Index kBlockAlignment = 64;

}  // namespace

Index Arena::add(Index floats, Index time) {
  expect(blocks_.empty() || blocks_.back().first_time <= time, "blocks in the order of their times");
  blocks_.push_back({round_up(floats, kBlockAlignment), time, time});
  return std::ssize(blocks_) - 1;
}

void Arena::keep_until(Index block, Index time) {
  blocks_[block].last_time = std::max(blocks_[block].last_time, time);
}

// Each block takes the first gap that is large enough.
Index Arena::lay_out(bool steady) {
  if (steady) steady_floats_.resize(blocks_.size());
  for (std::size_t at = 0; steady && at < blocks_.size(); ++at) {
    Index& most = steady_floats_[at];
    if (blocks_[at].floats > most) most = round_up(with_spare_room(blocks_[at].floats), kBlockAlignment);
    blocks_[at].floats = most;
  }
  Index total = 0;
  in_use_.clear();
  in_use_.reserve(blocks_.size());
  for (Block& block : blocks_) {
    std::erase_if(in_use_, [&](const Block* other) { return other->last_time < block.first_time; });
    auto next = in_use_.begin();
    for (block.offset = 0; next != in_use_.end() && (*next)->offset < block.offset + block.floats; ++next)
      block.offset = (*next)->offset + (*next)->floats;
    in_use_.insert(next, &block);
    total = std::max(total, block.offset + block.floats);
  }
  return total;
}

}  // namespace congru
