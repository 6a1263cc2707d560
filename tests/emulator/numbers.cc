#include "tests/emulator/numbers.h"

#include <cblas.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace congru::emulator {

float rounded(float value, Format format) {
  if (format == Format::kFloat || !std::isfinite(value)) return value;
  // Of a float's 23 fraction bits, TF32 keeps 10 and bfloat16 keeps 7. Ties go to even.
  const std::uint32_t unit = format == Format::kTf32 ? 1U << 13U : 1U << 16U;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t dropped = bits & (unit - 1);
  const bool up = dropped > unit / 2 || (dropped == unit / 2 && (bits & unit) != 0);
  return std::bit_cast<float>(bits - dropped + (up ? unit : 0));
}

std::vector<float> rounded(std::vector<float> values, Format format) {
  if (format == Format::kFloat) return values;
  for (float& value : values) value = rounded(value, format);
  return values;
}

// A bfloat16 is the upper two bytes of a little-endian float.
static_assert(std::endian::native == std::endian::little);

std::vector<float> decode(std::span<const std::byte> bytes, Format format) {
  std::vector<float> values(bytes.size() / bytes_of(format));
  const std::span to = std::as_writable_bytes(std::span(values));
  if (format != Format::kBfloat16) {
    std::ranges::copy(bytes, to.begin());
    return values;
  }
  for (std::size_t at = 0; at < values.size(); ++at) std::memcpy(&to[4 * at + 2], &bytes[2 * at], 2);
  return values;
}

void encode(std::span<const float> values, Format format, std::span<std::byte> bytes) {
  if (format != Format::kBfloat16) {
    std::ranges::copy(std::as_bytes(values), bytes.begin());
    return;
  }
  for (std::size_t at = 0; at < values.size(); ++at) {
    const auto upper =
        static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(rounded(values[at], format)) >> 16U);
    std::memcpy(&bytes[2 * at], &upper, 2);
  }
}

void gemm(bool a_transposed, bool b_transposed, int m, int n, int k, float alpha, const float* a, int lda,
          const float* b, int ldb, float beta, float* c, int ldc) {
  cblas_sgemm(CblasColMajor, a_transposed ? CblasTrans : CblasNoTrans,
              b_transposed ? CblasTrans : CblasNoTrans, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

}  // namespace congru::emulator
