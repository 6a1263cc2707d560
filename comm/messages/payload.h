#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "ops/dense.h"

namespace congru {

// Values that travel apart from a message's fields. Copies share the bytes, which never change once sent and
// may be unaligned once received.
struct Payload {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;

  bool holds(Index floats) const { return std::ssize(bytes) == floats * kFloatBytes; }
};

// Of contiguous values inside `owner`. On the host it shares the memory, which the owner must then not change
// while it is shared. Otherwise it is a copy, complete after the device's next `wait`.
inline Payload payload_in(const Dense& owner, ConstMatrix values) {
  if (owner.device().on_host()) return {owner.share(), std::as_bytes(std::span(values.data, values.size()))};
  const auto size = static_cast<std::size_t>(values.size() * kFloatBytes);
  std::shared_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(size);
  const std::span bytes(memory.get(), size);
  owner.device().download(values.data, bytes);
  return {std::move(memory), bytes};
}

}  // namespace congru
