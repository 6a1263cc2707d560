#include "ops/cuda/staging.h"

#include <algorithm>

#include "base/error.h"

namespace congru::cuda {

const void* Staging::place(std::span<const std::byte> bytes, bool is_fixed) {
  constexpr std::size_t kLeastBytes = 1 << 20;
  constexpr Index kAlignment = 16;
  if (bytes.empty()) return nullptr;
  const std::size_t room = round_up(std::ssize(bytes), kAlignment);
  const auto fits = [&](const Buffer& buffer) {
    return room <= (is_fixed ? buffer.first : buffer.bytes.size() - buffer.end);
  };
  if (buffers_.empty() || !fits(buffers_.back())) {
    const std::size_t size =
        std::max(4 * room, buffers_.empty() ? kLeastBytes : 2 * buffers_.back().bytes.size());
    stream_.make_current();
    void* memory = nullptr;
    check(cudaMalloc(&memory, size), fmt::format("allocating {} MiB for staging", size >> 20U).c_str());
    buffers_.push_back(
        {Owned<std::byte*, cudaFree>(static_cast<std::byte*>(memory)), std::vector<std::byte>(size)});
  }
  Buffer& buffer = buffers_.back();
  const std::size_t offset = is_fixed ? buffer.first - room : buffer.end;
  is_fixed ? buffer.first -= room : buffer.end += room;
  std::ranges::copy(bytes, &buffer.bytes[offset]);
  return buffer.on_gpu.get() + offset;
}

void Staging::send() {
  // A full buffer was emptied by the call before, and the work that reads it has been launched since.
  while (buffers_.size() > 1 && buffers_.front().first == buffers_.front().end) {
    stream_.discard(std::move(buffers_.front().on_gpu));
    buffers_.erase(buffers_.begin());
  }
  for (Buffer& buffer : buffers_) {
    const auto used = std::span(buffer.bytes).subspan(buffer.first, buffer.end - buffer.first);
    std::byte* const to = buffer.on_gpu.get() + buffer.first;
    buffer.first = buffer.end = buffer.bytes.size() / 2;
    stream_.upload(used, to);
  }
}

}  // namespace congru::cuda
