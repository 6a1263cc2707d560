#include "comm/messages/wire.h"

#include <algorithm>

#include "job/layout.h"
#include "ops/bfloat16_rows.h"
#include "ops/int8_formula.h"

namespace congru {
namespace {

// Calls visit(values, offset) for each block. The offset is that of its exponent among the packed bytes.
template <class Float, class Visit>
void each_int8_block(std::span<Float> values, Index cols, const Visit& visit) {
  for (Index offset = 0; !values.empty(); values = values.subspan(cols)) {
    for (Index first = 0; first < cols; first += kInt8Block) {
      const Index count = chunk(cols, first, kInt8Block).count;
      visit(values.subspan(first, count), offset);
      offset += 1 + count;
    }
  }
}

void pack_int8(std::span<const float> values, Index cols, std::byte* packed) {
  each_int8_block(values, cols, [packed](std::span<const float> block, Index offset) {
    const std::uint32_t exponent = int8_exponent(block.data(), std::ssize(block));
    packed[offset] = static_cast<std::byte>(exponent);
    auto* const multiples = reinterpret_cast<std::int8_t*>(packed + offset + 1);
    if (exponent == kNotFiniteExponent) return std::fill(multiples, multiples + block.size(), 0);
    const float inverse = power_of_two(254 - exponent);
    for (std::size_t at = 0; at < block.size(); ++at)
      multiples[at] = static_cast<std::int8_t>(block[at] * inverse);
  });
}

void unpack_int8(const std::byte* packed, Index cols, std::span<float> values) {
  each_int8_block(values, cols, [packed](std::span<float> block, Index offset) {
    const float scale = power_of_two(static_cast<std::uint32_t>(packed[offset]));
    const auto* const multiples = reinterpret_cast<const std::int8_t*>(packed + offset + 1);
    for (std::size_t at = 0; at < block.size(); ++at) block[at] = static_cast<float>(multiples[at]) * scale;
  });
}

}  // namespace

Wire gradient_wire(const ParameterSpec& spec, const Job& job) {
  const bool is_plain_sum = (spec.rule ? spec.rule->optimizer : job.train.optimizer).is_plain_sum();
  return !spec.exported() || (is_plain_sum && job.cluster.wire == Wire::kInt8) ? Wire::kFp32
                                                                               : job.cluster.wire;
}

Wire weights_wire(const ParameterSpec& spec, const Job& job, int slot) {
  if (spec.is_bf16 && slot == kWeightSlot) return Wire::kBf16;
  return spec.exported() ? job.cluster.weights_wire : Wire::kFp32;
}

Index wire_bytes(Wire wire, Index rows, Index cols) {
  if (wire == Wire::kInt8) return rows * (cols + divide_up(cols, kInt8Block));
  return rows * cols * (wire == Wire::kBf16 ? kBfloat16Bytes : kFloatBytes);
}

Rounding::Rounding(const Job& job, const ModelInfo& model_info, ParameterId parameter)
    : wire_(gradient_wire(model_info.parameters[parameter], job)),
      seed_(low_word(job.train.seed)),
      parameter_(low_word(parameter)) {}

void Rounding::round_dense(Device& device, Index step, Range slices, Index first_element,
                           Matrix values) const {
  round(device, step, slices, first_element, {}, {values.data, 1, values.size()});
}

void Rounding::round_rows(Device& device, Index step, Range slices, Ids ids, Matrix values) const {
  round(device, step, slices, 0, ids, values);
}

void Rounding::round(Device& device, Index step, Range slices, Index first_element, Ids ids,
                     Matrix values) const {
  if (wire_ == Wire::kBf16) device.round_to_bfloat16(values);
  if (wire_ != Wire::kInt8) return;
  const std::uint64_t hash_of_sum =
      hash_of_id(static_cast<Index>(hash_of_id(step)) ^ (slices.first << 32 | slices.count));
  device.round_to_int8(
      {seed_, parameter_, static_cast<std::uint32_t>(hash_of_sum), first_element / kInt8Block}, ids, values);
}

void pack(Wire wire, std::span<const std::byte> floats, Index cols, std::span<std::byte> packed) {
  const std::span values(reinterpret_cast<const float*>(floats.data()), floats.size() / kFloatBytes);
  wire == Wire::kBf16 ? pack_bfloat16(values, packed.data()) : pack_int8(values, cols, packed.data());
}

void unpack(Wire wire, const Payload& payload, Device& device, Matrix out) {
  if (wire == Wire::kFp32) return device.upload(payload.bytes, out.data);
  std::vector<float> on_host(device.on_host() ? 0 : out.size());
  const std::span values(device.on_host() ? out.data : on_host.data(), out.size());
  wire == Wire::kBf16 ? unpack_bfloat16(payload.bytes.data(), values)
                      : unpack_int8(payload.bytes.data(), out.cols, values);
  if (!device.on_host()) device.upload(std::as_bytes(values), out.data);
}

const float* floats_in_place(Wire wire, const Payload& payload, const Device& device) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(payload.bytes.data()) % alignof(float) == 0;
  const bool usable = wire == Wire::kFp32 && device.on_host() && aligned;
  return usable ? reinterpret_cast<const float*>(payload.bytes.data()) : nullptr;
}

}  // namespace congru
