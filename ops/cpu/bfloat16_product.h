#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "ops/bfloat16.h"
#include "ops/cpu/kernels.h"

// The matrix product with both factors rounded to bfloat16, and sums in float32. It is written once for all
// the instructions that multiply those. They all take a pair of neighbours along the depth in one 32-bit
// word.

namespace congru::cpu::bf16 {

using Pair = std::uint32_t;

constexpr Index kTile =
    32;  // The rows and the columns of the sums that are made at once, and a panel's width.
constexpr Index kChunkPairs = 256;
constexpr Index kLeftStride =
    kChunkPairs + kLineFloats;  // Rows that are 1 KiB apart would share few cache sets.
constexpr Index kPairsEachLine = 16;

// sums = left * panel. `left` has kTile rows, of which `rows` count, and zeros up to a whole cache line.
struct Tile {
  const Pair* left;
  Index rows;
  const Pair* panel;  // [pairs, kTile]
  Index pairs;
  float* sums;  // [kTile, kTile]
};

inline Pair pair_of(float first, float second) {
  return std::bit_cast<Pair>(nearest_bfloat16(first)) >> 16U | std::bit_cast<Pair>(nearest_bfloat16(second));
}

// Writes to[line * line_stride + pair * pair_stride]. A line is a row of `from`, or with `transposed` a
// column.
inline void convert(ConstMatrix from, bool transposed, Pair* to, Index line_stride, Index pair_stride) {
  // Through this, so that the rounding is in vectors even where the stores cannot be.
  std::array<Pair, kTile> pairs;
  const auto put = [&pairs](Pair* first, Index stride, Index count) {
    if (stride == 1) return void(std::copy_n(pairs.begin(), count, first));
    for (Index at = 0; at < count; ++at) first[at * stride] = pairs[at];
  };
  for (Index k = 0; transposed && k < from.rows; k += 2) {
    const float* const even = from.row(k);
    const bool has_odd = k + 1 < from.rows;
    for (Index line = 0; has_odd && line < from.cols; ++line)
      pairs[line] = pair_of(even[line], even[from.stride + line]);
    for (Index line = 0; !has_odd && line < from.cols; ++line) pairs[line] = pair_of(even[line], 0);
    put(to + k / 2 * pair_stride, line_stride, from.cols);
  }
  for (Index line = 0; !transposed && line < from.rows; ++line) {
    const float* const values = from.row(line);
    for (Index first = 0; first < from.cols / 2; first += kTile) {
      const Index count = chunk(from.cols / 2, first, kTile).count;
      for (Index at = 0; at < count; ++at)
        pairs[at] = pair_of(values[2 * (first + at)], values[2 * (first + at) + 1]);
      put(to + line * line_stride + first * pair_stride, pair_stride, count);
    }
    if (from.cols % 2 == 1)
      to[line * line_stride + from.cols / 2 * pair_stride] = pair_of(values[from.cols - 1], 0);
  }
}

// As Kernels::pack. Each panel fills only the first half of its room.
inline void pack(ConstMatrix right, bool transposed, float* panels) {
  const Index cols = transposed ? right.rows : right.cols;
  const Index depth = transposed ? right.cols : right.rows;
  for (Index first = 0; first < cols; first += kTile) {
    const Range part = chunk(cols, first, kTile);
    auto* const panel = reinterpret_cast<Pair*>(panels + first * depth);
    if (part.count < kTile) std::fill_n(panel, divide_up(depth, 2) * kTile, 0);
    convert(transposed ? right.row_range(part) : right.col_range(part), !transposed, panel, 1, kTile);
  }
}

inline void write_sums(const float* sums, ConstMatrix addend, Matrix out) {
  for (Index row = 0; row < out.rows; ++row, sums += kTile) {
    float* const to = out.row(row);
    const float* const more = addend.data == nullptr ? nullptr : addend.row(row);
    for (Index col = 0; col < out.cols; ++col) to[col] = more == nullptr ? sums[col] : sums[col] + more[col];
  }
}

// As Kernels::multiply. `unit.multiply` takes a Tile.
template <class Unit>
void multiply(const Block& block, Unit& unit) {
  alignas(64) std::array<Pair, kTile * kLeftStride> left;
  alignas(64) std::array<float, kTile * kTile> sums;
  const Index depth = block.left_transposed ? block.left.rows : block.left.cols;
  for (Index first_row = 0; first_row < block.out.rows; first_row += kTile) {
    const Range rows = chunk(block.out.rows, first_row, kTile);
    // No depth still makes one pass, which writes the addend or zeros.
    for (Index k = 0; k == 0 || k < depth; k += 2 * kChunkPairs) {
      const Range part = chunk(depth, k, 2 * kChunkPairs);
      const Index pairs = divide_up(part.count, 2);
      for (Index row = 0; row < kTile; ++row) {
        Pair* const line = &left[row * kLeftStride];
        std::fill(line + (row < rows.count ? pairs : 0), line + round_up(pairs, kPairsEachLine), 0);
      }
      convert(block.left_transposed ? block.left.row_range(part).col_range(rows)
                                    : block.left.row_range(rows).col_range(part),
              block.left_transposed, left.data(), kLeftStride, 1);
      for (Index first_col = 0; first_col < block.out.cols; first_col += kTile) {
        const Range cols = chunk(block.out.cols, first_col, kTile);
        const auto* const panel =
            reinterpret_cast<const Pair*>(block.panels + first_col * depth) + k / 2 * kTile;
        unit.multiply(Tile{left.data(), rows.count, panel, pairs, sums.data()});
        const Matrix out = block.out.row_range(rows).col_range(cols);
        write_sums(sums.data(), k > 0 ? ConstMatrix(out) : block.addend.row_range(rows).col_range(cols), out);
      }
    }
  }
}

// For an instruction that adds the two products of a pair to each lane of a vector. `Vectors` has the types
// Floats and Pairs, the shape kRows by kVectors that fits its registers, and that instruction as
// `add_products`.
template <class Vectors>
struct InRegisters {
  static void multiply(const Tile& tile) {
    using Floats = typename Vectors::Floats;
    using Pairs = typename Vectors::Pairs;
    constexpr Index kLanes = sizeof(Floats) / sizeof(float);
    for (Index first_row = 0; first_row < tile.rows; first_row += Vectors::kRows) {
      for (Index first_col = 0; first_col < kTile; first_col += Vectors::kVectors * kLanes) {
        Floats sums[Vectors::kRows][Vectors::kVectors]{};
        for (Index pair = 0; pair < tile.pairs; ++pair) {
#pragma GCC unroll 8
          for (Index row = 0; row < Vectors::kRows; ++row) {
            const Pair left = tile.left[(first_row + row) * kLeftStride + pair];
#pragma GCC unroll 4
            for (Index at = 0; at < Vectors::kVectors; ++at) {
              Pairs right;
              std::memcpy(&right, tile.panel + pair * kTile + first_col + at * kLanes, sizeof right);
              Vectors::add_products(sums[row][at], left, right);
            }
          }
        }
#pragma GCC unroll 8
        for (Index row = 0; row < Vectors::kRows; ++row) {
#pragma GCC unroll 4
          for (Index at = 0; at < Vectors::kVectors; ++at) {
            const Floats sum = sums[row][at];
            std::memcpy(tile.sums + (first_row + row) * kTile + first_col + at * kLanes, &sum, sizeof sum);
          }
        }
      }
    }
  }
};

// For AMX, whose eight registers each hold 16 rows of 64 bytes. Numbers 0 to 3 take the four quarters of the
// sums, 4 and 5 the halves of the left factor, and 6 and 7 those of the right one.
template <class Registers>
struct InTiles {
  Registers registers;

  void multiply(const Tile& tile) {
    constexpr Index kHalf = kTile / 2;
    registers.template zero<0>();
    registers.template zero<1>();
    registers.template zero<2>();
    registers.template zero<3>();
    alignas(64) std::array<Pair, kPairsEachLine * kTile> padded;
    for (Index pair = 0; pair < tile.pairs; pair += kPairsEachLine) {
      const Pair* right = tile.panel + pair * kTile;
      if (const Index left_over = tile.pairs - pair; left_over < kPairsEachLine) {
        std::fill(std::copy_n(right, left_over * kTile, padded.begin()), padded.end(), 0);
        right = padded.data();
      }
      registers.template load<4>(tile.left + pair, kLeftStride);
      registers.template load<6>(right, kTile);
      registers.template add_products<0, 4, 6>();
      registers.template load<7>(right + kHalf, kTile);
      registers.template add_products<1, 4, 7>();
      if (tile.rows <= kHalf) continue;
      registers.template load<5>(tile.left + kHalf * kLeftStride + pair, kLeftStride);
      registers.template add_products<2, 5, 6>();
      registers.template add_products<3, 5, 7>();
    }
    registers.template store<0>(tile.sums, kTile);
    registers.template store<1>(tile.sums + kHalf, kTile);
    registers.template store<2>(tile.sums + kHalf * kTile, kTile);
    registers.template store<3>(tile.sums + kHalf * kTile + kHalf, kTile);
  }
};

}  // namespace congru::cpu::bf16
