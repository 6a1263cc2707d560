#include "ops/cpu/fixed_weights.h"

namespace congru::cpu {

bool FixedWeights::has(const float* value) const {
  const auto after = ends_.upper_bound(value);
  return after != ends_.begin() && std::less{}(value, std::prev(after)->second);
}

const float* FixedWeights::panels_of(ConstMatrix right, Index depth_blocks, Device& device,
                                     const Kernels& kernels) {
  constexpr Index kMostFloats = Index{1} << 28;
  // Together they get huge pages, without which the cache would hold less of them.
  constexpr Index kFloatsAllocatedTogether = 1 << 22;
  if (!has(right.data) || kernels.converts_left) return nullptr;
  const std::lock_guard lock(mutex_);
  const std::tuple key{right.data, right.rows, right.cols, depth_blocks};
  if (const auto found = panels_.find(key); found != panels_.end()) return found->second;
  const Index padded = round_up(right.rows, kernels.panel_width);
  const Index floats = padded * right.cols;
  if (floats_ + floats > kMostFloats) return nullptr;
  if (std::ssize(room_) < floats) {
    const Index count = std::max(floats, kFloatsAllocatedTogether);
    room_ = std::span(memory_.emplace_back(device.allocate(count)).get(), count);
  }
  float* const panels = room_.data();
  room_ = room_.subspan(floats);
  floats_ += floats;
  for (Index block = 0; block < depth_blocks; ++block) {
    const Range depth = share(right.cols, depth_blocks, block);
    kernels.pack(right.col_range(depth), true, panels + padded * depth.first);
  }
  return panels_[key] = panels;
}

}  // namespace congru::cpu
