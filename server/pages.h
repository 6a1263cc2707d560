#pragma once

#include "base/index.h"

namespace congru {

constexpr Index kHugePageBytes = Index{1} << 21;

// Memory on the host that grows without a copy, since the kernel moves its pages. Unused ones take no memory.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  ~Pages();

  // It moves when it grows.
  float* data() const { return data_; }
  // To at least so many. It throws std::bad_alloc.
  void grow(Index floats) {
    if (floats * kFloatBytes > bytes_) remap(floats * kFloatBytes);
  }
  // Gives the memory after so many back.
  void release_from(Index floats);

 private:
  void remap(Index needed);

  float* data_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace congru
