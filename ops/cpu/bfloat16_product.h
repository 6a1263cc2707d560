#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "ops/bfloat16.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/transpose.h"

// The matrix product with both factors rounded to bfloat16, and sums in float32. It is written once for all
// the instructions that multiply those. They all take a pair of neighbours along the depth in one 32-bit
// word.

namespace congru::cpu::bf16 {

using Pair = std::uint32_t;

// The rows and the columns of the sums that are made at once, and a panel's width.
constexpr Index kTile = 32;
constexpr Index kChunkPairs = 256;
// Rows that are 1 KiB apart would share few cache sets.
constexpr Index kLeftStride = kChunkPairs + kLineFloats;
constexpr Index kPairsEachLine = 16;

// sums = left * panel. `left` has kTile rows, of which `rows` count, and zeros up to a whole cache line.
struct Tile {
  const Pair* left;
  Index rows;
  Index cols;         // The panel's further columns are padding.
  const Pair* panel;  // [pairs, kTile]
  Index pairs;
  float* sums;  // [kTile, kTile]
};

inline Pair pair_of(float first, float second) {
  return std::bit_cast<Pair>(nearest_bfloat16(first)) >> 16U | std::bit_cast<Pair>(nearest_bfloat16(second));
}

// Calls work(count). A count of kTile is passed as a constant, so that the compiler can unroll its loops.
template <class Work>
void with_count(Index count, Work work) {
  count == kTile ? work(std::integral_constant<Index, kTile>{}) : work(count);
}

// Writes a matrix of pairs to to[row * row_stride + col * col_stride], where one of the strides is 1.
// make(row, first_col, count, pairs) writes `count` pairs of a row, at most kTile, into `pairs`.
template <class Make>
void write_pairs(Index rows, Index cols, Pair* to, Index row_stride, Index col_stride, Make make) {
  alignas(64) std::array<Pair, 4 * kTile> pairs;
  for (Index first_row = 0; first_row < rows; first_row += 4) {
    const Index height = chunk(rows, first_row, 4).count;
    for (Index first_col = 0; first_col < cols; first_col += kTile) {
      Pair* const corner = to + first_row * row_stride + first_col * col_stride;
      with_count(chunk(cols, first_col, kTile).count, [&](auto width) {
        for (Index row = 0; row < height; ++row) make(first_row + row, first_col, width, &pairs[row * kTile]);
        if (col_stride == 1) {
          for (Index row = 0; row < height; ++row)
            std::memcpy(corner + row * row_stride, &pairs[row * kTile], width * sizeof(Pair));
          return;
        }
        Index col = 0;
        for (; height == 4 && col + 4 <= width; col += 4)
          transpose_four(&pairs[col], kTile, corner + col * col_stride, col_stride);
        for (; col < width; ++col) {
          for (Index row = 0; row < height; ++row) corner[row + col * col_stride] = pairs[row * kTile + col];
        }
      });
    }
  }
}

// Writes to[line * line_stride + pair * pair_stride]. A line is a row of `from`, or with `transposed` a
// column.
inline void convert(ConstMatrix from, bool transposed, Pair* to, Index line_stride, Index pair_stride) {
  constexpr Index kRowsAhead = 16;
  const Index lines = transposed ? from.cols : from.rows;
  const Index depth = transposed ? from.rows : from.cols;
  if (transposed) {
    write_pairs(depth / 2, lines, to, pair_stride, line_stride,
                [&](Index pair, Index first, auto count, Pair* pairs) {
                  const float* const even = from.row(2 * pair) + first;
                  if (2 * pair + kRowsAhead + 1 < depth) {
                    prefetch_row(even + kRowsAhead * from.stride, count);
                    prefetch_row(even + (kRowsAhead + 1) * from.stride, count);
                  }
                  for (Index at = 0; at < count; ++at) pairs[at] = pair_of(even[at], even[from.stride + at]);
                });
  } else {
    write_pairs(lines, depth / 2, to, line_stride, pair_stride,
                [&](Index line, Index first, auto count, Pair* pairs) {
                  const float* const values = from.row(line) + 2 * first;
                  if (line + 4 < lines) prefetch_row(values + 4 * from.stride, 2 * count);
                  for (Index at = 0; at < count; ++at)
                    pairs[at] = pair_of(values[2 * at], values[2 * at + 1]);
                });
  }
  for (Index line = 0; depth % 2 == 1 && line < lines; ++line) {
    const float last = transposed ? from.row(depth - 1)[line] : from.row(line)[depth - 1];
    to[line * line_stride + depth / 2 * pair_stride] = pair_of(last, 0);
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

inline void write_sums(float* sums, ConstMatrix addend, Matrix out) {
  with_count(out.cols, [&](auto cols) {
    for (Index row = 0; row < out.rows; ++row, sums += kTile) {
      if (addend.data != nullptr) {
        const float* const more = addend.row(row);
        for (Index col = 0; col < cols; ++col) sums[col] += more[col];
      }
      std::memcpy(out.row(row), sums, cols * sizeof(float));
    }
  });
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
        const Matrix out = block.out.row_range(rows).col_range(cols);
        for (Index row = 0; row < out.rows; ++row) prefetch_row(out.row(row), out.cols);
        unit.multiply(Tile{left.data(), rows.count, cols.count, panel, pairs, sums.data()});
        write_sums(sums.data(), k > 0 ? ConstMatrix(out) : block.addend.row_range(rows).col_range(cols), out);
      }
    }
  }
}

// For an instruction that adds the two products of a pair to each lane of a vector. `Vectors` has the types
// Floats and Pairs, the shape kRows by kVectors that fits its registers, and that instruction as
// `add_products`.
template <class Vectors>
class InRegisters {
 public:
  static void multiply(const Tile& tile) {
    for (Index row = 0; row < tile.rows; row += Vectors::kRows) {
      tile.rows - row > Vectors::kRows / 2 ? multiply_rows<Vectors::kRows>(tile, row)
                                           : multiply_rows<Vectors::kRows / 2>(tile, row);
    }
  }

 private:
  using Floats = typename Vectors::Floats;
  using Pairs = typename Vectors::Pairs;
  static constexpr Index kLanes = sizeof(Floats) / sizeof(float);

  template <Index kRows>
  static void multiply_rows(const Tile& tile, Index first_row) {
    constexpr Index kWidth = Vectors::kVectors * kLanes;
    for (Index col = 0; col < tile.cols; col += kWidth) {
      tile.cols - col > kWidth / 2 ? multiply_part<kRows, Vectors::kVectors>(tile, first_row, col)
                                   : multiply_part<kRows, Vectors::kVectors / 2>(tile, first_row, col);
    }
  }

  template <Index kRows, Index kVectors>
  static void multiply_part(const Tile& tile, Index first_row, Index first_col) {
    Floats sums[kRows][kVectors]{};
    for (Index pair = 0; pair < tile.pairs; ++pair) {
#pragma GCC unroll 8
      for (Index row = 0; row < kRows; ++row) {
        const Pair left = tile.left[(first_row + row) * kLeftStride + pair];
#pragma GCC unroll 4
        for (Index at = 0; at < kVectors; ++at) {
          Pairs right;
          std::memcpy(&right, tile.panel + pair * kTile + first_col + at * kLanes, sizeof right);
          // Through a copy, since GCC keeps an array in memory once a reference to it has been taken.
          Floats sum = sums[row][at];
          Vectors::add_products(sum, left, right);
          sums[row][at] = sum;
        }
      }
    }
#pragma GCC unroll 8
    for (Index row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (Index at = 0; at < kVectors; ++at) {
        const Floats sum = sums[row][at];
        std::memcpy(tile.sums + (first_row + row) * kTile + first_col + at * kLanes, &sum, sizeof sum);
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
