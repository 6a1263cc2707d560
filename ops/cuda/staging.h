#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ops/cuda/staged.h"
#include "ops/cuda/stream.h"

namespace congru::cuda {

// The ids and arguments of recorded work, which go to the GPU in one copy. Their addresses there are known at
// once, and are valid for the work that is launched after the next `send`.
//
// A graph holds the addresses of the fixed part. That part grows down from the middle of the buffer, and the
// varying part grows up, so no list's length moves it.
class Staging {
 public:
  explicit Staging(Stream& stream) : stream_(stream) {}

  // For values whose count is a part of the work's shape.
  template <class T>
  Staged<T> fixed(std::span<const T> values) {
    return {static_cast<const T*>(place(std::as_bytes(values), true)), std::ssize(values)};
  }
  // For all others. Only staged arguments may point to these. Null if there are none.
  const void* varying(std::span<const std::byte> bytes) { return place(bytes, false); }

  void send();

 private:
  struct Buffer {
    Owned<std::byte*, cudaFree> on_gpu;
    std::vector<std::byte> bytes;
    std::size_t first = bytes.size() / 2;
    std::size_t end = first;
  };

  const void* place(std::span<const std::byte> bytes, bool is_fixed);

  Stream& stream_;
  std::vector<Buffer> buffers_;  // All but the last are full.
};

}  // namespace congru::cuda
