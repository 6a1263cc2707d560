#pragma once

#include <vector>

#include "comm/messages/payload.h"
#include "job/job.h"
#include "job/model_info.h"

// Matrices as they travel, row after row: as float32; as the upper halves of floats that were rounded to
// bfloat16; or in the blocks of ops/int8_formula.h, each an exponent and then a byte for each value.

namespace congru {

// Carried state is neither a gradient nor a weight, and a plain sum must not get random errors.
Wire gradient_wire(const ParameterSpec& spec, const Job& job);
Wire weights_wire(const ParameterSpec& spec, const Job& job, int slot = kWeightSlot);

Index wire_bytes(Wire wire, Index rows, Index cols);
inline bool holds(const Payload& payload, Wire wire, Index rows, Index cols) {
  return std::ssize(payload.bytes) == wire_bytes(wire, rows, cols);
}

// Changes one parameter's gradients as the wire would. The random numbers depend only on what is rounded.
class Rounding {
 public:
  Rounding(const Job& job, const ModelInfo& model_info, ParameterId parameter);

  Wire wire() const { return wire_; }
  // Both take the sum of those slices of that step.
  void round_dense(Device& device, Index step, Range slices, Index first_element, Matrix values) const;
  void round_rows(Device& device, Index step, Range slices, Ids ids, Matrix values) const;

 private:
  void round(Device& device, Index step, Range slices, Index first_element, Ids ids, Matrix values) const;

  Wire wire_;
  std::uint32_t seed_;
  std::uint32_t parameter_;
};

// For a wire that is not float32. `floats` is in host memory, and for int8 it is rounded already.
void pack(Wire wire, std::span<const std::byte> floats, Index cols, std::span<std::byte> packed);
// `out` is contiguous.
void unpack(Wire wire, const Payload& payload, Device& device, Matrix out);
// The floats where they lie, if the device can work on them there; else null.
const float* floats_in_place(Wire wire, const Payload& payload, const Device& device);

}  // namespace congru
