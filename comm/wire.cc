#include "comm/wire.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace congru {

Payload pack_gradient(Wire wire, Device& device, Matrix values) {
  round_for(wire, device, values);
  Payload whole = download_payload(device, values);
  device.wait();
  if (wire == Wire::kFp32) return whole;
  auto memory = std::make_shared_for_overwrite<std::uint16_t[]>(values.size());
  const std::span halves(memory.get(), values.size());
  for (std::size_t at = 0; at < halves.size(); ++at) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &whole.bytes[at * sizeof bits], sizeof bits);
    halves[at] = static_cast<std::uint16_t>(bits >> 16U);
  }
  return {std::move(memory), std::as_bytes(halves)};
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
