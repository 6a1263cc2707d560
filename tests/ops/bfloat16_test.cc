#include "ops/cpu/bfloat16_product.h"

#include "ops/cpu/cpu_device.h"
#include "ops/known_answers.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

using cpu::bf16::Pair;

// AMX's instructions as Intel's manual describes them, for registers of 16 rows of 16 words.
class EmulatedTiles {
 public:
  template <int kTo>
  void zero() {
    tiles_[kTo] = {};
  }
  template <int kTo>
  void load(const Pair* from, Index stride) {
    for (Index row = 0; row < kSide; ++row) std::copy_n(from + row * stride, kSide, tiles_[kTo][row].begin());
  }
  template <int kFrom>
  void store(float* to, Index stride) {
    for (Index row = 0; row < kSide; ++row)
      std::memcpy(to + row * stride, tiles_[kFrom][row].data(), kSide * kFloatBytes);
  }
  template <int kSums, int kLeft, int kRight>
  void add_products() {
    const auto low = [](Pair pair) { return std::bit_cast<float>(pair << 16U); };
    const auto high = [](Pair pair) { return std::bit_cast<float>(pair & 0xFFFF0000U); };
    for (Index row = 0; row < kSide; ++row) {
      for (Index at = 0; at < kSide * kSide; ++at) {
        const Pair left = tiles_[kLeft][row][at / kSide];
        const Pair right = tiles_[kRight][at / kSide][at % kSide];
        Pair& sum = tiles_[kSums][row][at % kSide];
        sum = std::bit_cast<Pair>(std::bit_cast<float>(sum) + low(left) * low(right) +
                                  high(left) * high(right));
      }
    }
  }

 private:
  static constexpr Index kSide = 16;
  std::array<std::array<std::array<Pair, kSide>, kSide>, 8> tiles_{};
};

class Bfloat16 : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::optional<cpu::Bfloat16Kernels> product =
        GetParam() == "native" ? cpu::native_bfloat16_kernels() : cpu::emulated_bfloat16_kernels();
    if (!product) GTEST_SKIP() << "this processor does not multiply bfloat16";
    if (GetParam() == "emulated_amx") {
      product->multiply = [](const cpu::Block& block) {
        cpu::bf16::InTiles<EmulatedTiles> unit;
        cpu::bf16::multiply(block, unit);
      };
    }
    kernels = cpu::with_bfloat16(cpu::best_kernels(), *product);
  }

  cpu::Kernels kernels{};
};

INSTANTIATE_TEST_SUITE_P(Instructions, Bfloat16,
                         testing::Values("native", "emulated_vectors", "emulated_amx"),
                         [](const auto& tested) { return tested.param; });

TEST_P(Bfloat16, ProductsAreThoseOfTheRoundedFactorsOnAnyThreads) {
  cpu::CpuDevice one(1, Duty::kSteady, kernels);
  cpu::CpuDevice three(3, Duty::kSteady, kernels);
  Random random;
  for (const auto [rows, cols, depth] :
       {std::array<Index, 3>{4, 5, 0}, {1, 1, 1}, {17, 33, 7}, {16, 32, 64}, {101, 70, 67}, {9, 40, 771}}) {
    for (const int form : {0, 1, 2, 3}) {
      const bool flip_left = form % 2 == 1;
      const bool flip_right = form >= 2;
      const Grid left = flip_left ? random.grid(depth, rows) : random.grid(rows, depth);
      const Grid right = flip_right ? random.grid(cols, depth) : random.grid(depth, cols);
      const Grid before = random.grid(rows, cols);
      Grid expected = before;
      for (Index at = 0; at < rows * cols * depth; ++at) {
        const Index row = at / depth / cols;
        const Index col = at / depth % cols;
        const Index k = at % depth;
        expected(row, col) +=
            nearest_bfloat16(static_cast<float>(flip_left ? left(k, row) : left(row, k))) *
            nearest_bfloat16(static_cast<float>(flip_right ? right(col, k) : right(k, col)));
      }
      const auto product_on = [&](Device& device) {
        Dense out = put(device, before);
        device.multiply({put(device, left).view(), flip_left, put(device, right).view(), flip_right,
                         out.view(), Write::kAdd});
        return get(out);
      };
      EXPECT_TRUE(close(product_on(one), expected))
          << rows << " x " << cols << " x " << depth << ", form " << form;
      EXPECT_EQ(product_on(three).values, product_on(one).values);
    }
  }
}

TEST_P(Bfloat16, EveryOperationAndAWideGruFollowFloat32) {
  cpu::CpuDevice device(2, Duty::kSteady, kernels);
  std::vector<Use> uses;
  for (const Capability& row : capabilities()) {
    if (row.backend == Backend::kCpu && row.precision == Precision::kBf16) uses.push_back(row.use);
  }
  EXPECT_NO_THROW(
      check_known_answers(device, Precision::kBf16, uses, {.shapes = {{5, 7, 2, true}, {9, 181, 1}}}));
}

}  // namespace
}  // namespace congru::test
