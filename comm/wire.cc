#include "comm/wire.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace congru {

void narrow_gradient(std::span<const std::byte> floats, std::span<std::byte> halves) {
  for (std::size_t at = 0; at < halves.size() / 2; ++at) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &floats[at * sizeof bits], sizeof bits);
    const auto half = static_cast<std::uint16_t>(bits >> 16U);
    std::memcpy(&halves[at * sizeof half], &half, sizeof half);
  }
}

const float* gradient_in_place(Wire wire, const Payload& payload, const Device& device) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(payload.bytes.data()) % alignof(float) == 0;
  const bool usable = wire == Wire::kFp32 && device.on_host() && aligned;
  return usable ? reinterpret_cast<const float*>(payload.bytes.data()) : nullptr;
}

void unpack_gradient(Wire wire, const Payload& payload, Device& device, float* to) {
  if (wire == Wire::kFp32) return device.upload(payload.bytes, to);
  std::array<std::uint32_t, 4096> floats{};
  const Index total = std::ssize(payload.bytes) / 2;
  for (Index first = 0; first < total; first += std::ssize(floats)) {
    const Index count = chunk(total, first, std::ssize(floats)).count;
    for (Index at = 0; at < count; ++at) {
      std::uint16_t half = 0;
      std::memcpy(&half, &payload.bytes[2 * (first + at)], sizeof half);
      floats[at] = std::uint32_t{half} << 16U;
    }
    device.upload(std::as_bytes(std::span(floats).first(count)), to + first);
  }
}

}  // namespace congru
