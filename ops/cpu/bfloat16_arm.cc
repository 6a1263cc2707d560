#include <sys/auxv.h>

#include "ops/cpu/bfloat16_product.h"

namespace congru::cpu {
namespace {

struct NeonVectors {
  using Floats = float __attribute__((vector_size(16)));
  using Pairs = bf16::Pair __attribute__((vector_size(16)));
  static constexpr Index kRows = 4;
  static constexpr Index kVectors = 4;

  // In assembly, so that the compiler uses nothing else that an older processor lacks.
  static void add_products(Floats& sums, bf16::Pair left, const Pairs& right) {
    asm(".arch_extension bf16\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(Pairs{} + left), "w"(right));
  }
};

}  // namespace

std::optional<Bfloat16Kernels> native_bfloat16_kernels() {
  constexpr unsigned long kHasBfloat16 = 1UL << 14U;
  if ((::getauxval(AT_HWCAP2) & kHasBfloat16) == 0) return std::nullopt;
  return {{"Arm BF16", bf16::pack, [](const Block& block) {
             bf16::InRegisters<NeonVectors> unit;
             bf16::multiply(block, unit);
           }}};
}

}  // namespace congru::cpu
