#include "ops/cuda/uploads_ahead.h"

#include <cstring>

#include "ops/matrix.h"

namespace congru::cuda {

void UploadsAhead::add(std::span<const std::byte> host) {
  if (host.empty()) return;
  const std::optional<std::size_t> equal = find(host);
  lists_.push_back(
      {reinterpret_cast<std::uintptr_t>(host.data()), host.size(), equal.value_or(bytes_.size())});
  if (equal) return;
  bytes_.insert(bytes_.end(), host.begin(), host.end());
  bytes_.resize(round_up(std::ssize(bytes_), sizeof(Index)));
}

void UploadsAhead::clear() {
  lists_.clear();
  bytes_.clear();
}

std::optional<std::size_t> UploadsAhead::find(std::span<const std::byte> host) const {
  const auto address = reinterpret_cast<std::uintptr_t>(host.data());
  for (const List& list : lists_) {
    const bool is_part = address >= list.source && address + host.size() <= list.source + list.size;
    if (!is_part && host.size() != list.size) continue;
    const std::size_t offset = list.offset + (is_part ? address - list.source : 0);
    if (std::memcmp(&bytes_[offset], host.data(), host.size()) == 0) return offset;
  }
  return std::nullopt;
}

}  // namespace congru::cuda
