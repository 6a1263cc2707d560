#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ops/cpu/bfloat16_product.h"

#define CONGRU_AVX512 gnu::target("avx512f,avx512bw,avx512vl,avx512dq")

namespace congru::cpu {
namespace {

struct Avx512Vectors {
  using Floats = float __attribute__((vector_size(64)));
  using Pairs = bf16::Pair __attribute__((vector_size(64)));
  static constexpr Index kRows = 8;
  static constexpr Index kVectors = 2;

  [[CONGRU_AVX512]] static void add_products(Floats& sums, bf16::Pair left, const Pairs& right) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(Pairs{} + left), "v"(right));
  }
};

// In assembly, since GCC's intrinsics do not tell it that they read and write memory. Strides count 32-bit
// words.
class AmxRegisters {
 public:
  AmxRegisters() {
    // Palette 1; then for each register its bytes in a row, and its rows.
    alignas(64) static constexpr std::array<std::uint8_t, 64> kShapes = [] {
      std::array<std::uint8_t, 64> shapes{1};
      for (std::size_t tile = 0; tile < 8; ++tile) {
        shapes[16 + 2 * tile] = 64;
        shapes[48 + tile] = 16;
      }
      return shapes;
    }();
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  AmxRegisters(const AmxRegisters&) = delete;
  ~AmxRegisters() { asm volatile("tilerelease"); }

  template <int kTo>
  void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTo));
  }
  template <int kTo>
  void load(const bf16::Pair* from, Index stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTo) : "memory");
  }
  template <int kFrom>
  void store(float* to,
             Index stride) {  // NOLINT(readability-non-const-parameter): the assembly writes there.
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kFrom) : "memory");
  }
  template <int kSums, int kLeft, int kRight>
  void add_products() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

[[CONGRU_AVX512, gnu::flatten]] void pack(ConstMatrix right, bool transposed, float* panels) {
  bf16::pack(right, transposed, panels);
}

template <class Unit>
[[CONGRU_AVX512, gnu::flatten]] void multiply(const Block& block) {
  Unit unit;
  bf16::multiply(block, unit);
}

// Leaf 7 of cpuid, as eax, ebx, ecx and edx.
std::array<unsigned, 4> features(unsigned subleaf) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, subleaf, words.data(), &words[1], &words[2], &words[3]);
  return words;
}

// Linux gives a process the tiles only if it asks for them.
bool may_use_amx() {
  constexpr unsigned kTilesAndBfloat16 = 1U << 24U | 1U << 22U;
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  return (features(0)[3] & kTilesAndBfloat16) == kTilesAndBfloat16 &&
         ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::optional<Bfloat16Kernels> native_bfloat16_kernels() {
  constexpr unsigned kAvx512Bfloat16 = 1U << 5U;
  if (!__builtin_cpu_supports("avx512bw") || (features(1)[0] & kAvx512Bfloat16) == 0) return std::nullopt;
  if (may_use_amx()) return {{"AMX", pack, multiply<bf16::InTiles<AmxRegisters>>}};
  return {{"AVX-512 BF16", pack, multiply<bf16::InRegisters<Avx512Vectors>>}};
}

}  // namespace congru::cpu
