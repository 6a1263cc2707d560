#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "ops/device.h"

namespace congru {

// Floats that travel as a frame of their own. Copies share the bytes, which never change once sent and may be
// unaligned once received.
struct Payload {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;

  bool holds(Index floats) const { return std::ssize(bytes) == floats * kFloatBytes; }
};

// A snapshot of contiguous values, complete after the device's next `wait`.
inline Payload download_payload(Device& device, ConstMatrix values) {
  const auto size = static_cast<std::size_t>(values.size() * kFloatBytes);
  auto memory = std::make_shared_for_overwrite<std::byte[]>(size);
  const std::span bytes(memory.get(), size);
  device.download(values.data, bytes);
  return {std::move(memory), bytes};
}

}  // namespace congru
