#pragma once

#include <vector>

#include "comm/payload.h"
#include "job/job.h"
#include "job/model_info.h"

// Gradients as they are pushed: float32, or the upper halves of floats that were rounded to bfloat16.

namespace congru {

// Carried state is not a gradient, and always stays whole.
inline Wire wire_of(const ParameterSpec& spec, Wire chosen) { return spec.exported() ? chosen : Wire::kFp32; }

inline bool holds_gradient(const Payload& payload, Index floats, Wire wire) {
  return std::ssize(payload.bytes) == floats * (wire == Wire::kBf16 ? 2 : kFloatBytes);
}

// Changes the values as the wire would.
inline void round_for(Wire wire, Device& device, Matrix values) {
  if (wire == Wire::kBf16) device.round_to_bfloat16(values);
}

// Keeps the upper half of each float.
void narrow_gradient(std::span<const std::byte> floats, std::span<std::byte> halves);
void unpack_gradient(Wire wire, const Payload& payload, Device& device, float* to);
// The floats where they lie, if the device can work on them there; else null.
const float* gradient_in_place(Wire wire, const Payload& payload, const Device& device);

}  // namespace congru
