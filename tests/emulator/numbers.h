#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// The arithmetic that the stand-ins for cuBLAS and cuDNN share.

namespace congru::emulator {

enum class Format : std::uint8_t { kFloat, kTf32, kBfloat16 };

// TF32 is stored as a float.
constexpr std::size_t bytes_of(Format format) { return format == Format::kBfloat16 ? 2 : 4; }

// To the nearest value that the format has.
float rounded(float value, Format format);
std::vector<float> rounded(std::vector<float> values, Format format);

std::vector<float> decode(std::span<const std::byte> bytes, Format format);
void encode(std::span<const float> values, Format format, std::span<std::byte> bytes);

// c = alpha * a * b + beta * c, all column-major, by the system's BLAS. With beta = 0, c is not read.
void gemm(bool a_transposed, bool b_transposed, int m, int n, int k, float alpha, const float* a, int lda,
          const float* b, int ldb, float beta, float* c, int ldc);

}  // namespace congru::emulator
