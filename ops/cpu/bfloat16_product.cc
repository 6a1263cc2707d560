#include "ops/cpu/bfloat16_product.h"

namespace congru::cpu {
namespace {

// Every processor has vectors of this size.
struct PlainVectors {
  using Floats = float __attribute__((vector_size(16)));
  using Pairs = bf16::Pair __attribute__((vector_size(16)));
  static constexpr Index kRows = 4;
  static constexpr Index kVectors = 2;

  static void add_products(Floats& sums, bf16::Pair left, const Pairs& right) {
    sums += std::bit_cast<float>(left & 0xFFFF0000U) * reinterpret_cast<Floats>(right & 0xFFFF0000U);
    sums += std::bit_cast<float>(left << 16U) * reinterpret_cast<Floats>(right << 16U);
  }
};

}  // namespace

Bfloat16Kernels emulated_bfloat16_kernels() {
  return {"emulated", bf16::pack, [](const Block& block) {
            bf16::InRegisters<PlainVectors> unit;
            bf16::multiply(block, unit);
          }};
}

Kernels with_bfloat16(Kernels kernels, const Bfloat16Kernels& product) {
  kernels.panel_width = bf16::kTile;
  kernels.pack = product.pack;
  kernels.multiply = product.multiply;
  kernels.converts_left = true;
  return kernels;
}

}  // namespace congru::cpu
