#pragma once

#include <cstddef>
#include <utility>

#include "base/index.h"

namespace congru {

// Memory on the host that starts as zeros, and grows without a copy, since the kernel moves its pages. Unused
// ones take no memory, and freed ones go back to the system, which malloc would keep.
class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}
  ~Pages();

  // It moves when it grows.
  void* data() const { return data_; }
  // To at least so many. It throws std::bad_alloc.
  void grow(Index bytes) {
    if (bytes > bytes_) remap(bytes);
  }
  // Gives the memory after so many back.
  void release_from(Index bytes);

 private:
  void remap(Index needed);

  std::byte* data_ = nullptr;
  Index bytes_ = 0;
};

template <class T>
class PagesOf {
 public:
  T* data() const { return static_cast<T*>(pages_.data()); }
  T& operator[](std::size_t at) const { return data()[at]; }
  void grow(Index count) { pages_.grow(count * Index{sizeof(T)}); }
  void release_from(Index count) { pages_.release_from(count * Index{sizeof(T)}); }

 private:
  Pages pages_;
};

}  // namespace congru
