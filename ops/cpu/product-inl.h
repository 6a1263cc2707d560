// Part of kernels.cc: the matrix product. A tile of up to 6 rows by 2 vectors is summed in 12 registers, from
// one panel of the right factor and the left factor's values, broadcast one by one.

constexpr Index kPanelWidth = 2 * kLanes;

// `part` is [at most kPanelWidth, depth].
void pack_transposed_panel(ConstMatrix part, float* panel) {
  const Index fast_rows = part.rows / 4 * 4;
  const Index fast_cols = part.cols / 4 * 4;
  for (Index row = 0; row < fast_rows; row += 4) {
    for (Index col = 0; col < fast_cols; col += 4) {
      transpose_four(part.row(row) + col, part.stride, panel + col * kPanelWidth + row, kPanelWidth);
    }
  }
  for (Index row = 0; row < kPanelWidth; ++row) {
    for (Index col = row < fast_rows ? fast_cols : 0; col < part.cols; ++col) {
      panel[col * kPanelWidth + row] = row < part.rows ? part.row(row)[col] : 0;
    }
  }
}

void pack(ConstMatrix right, bool transposed, float* panels) {
  if (transposed) {
    for (Index first = 0; first < right.rows; first += kPanelWidth) {
      pack_transposed_panel(right.row_range(chunk(right.rows, first, kPanelWidth)),
                            panels + first * right.cols);
    }
    return;
  }
  const Index padded = round_up(right.cols, kPanelWidth);
  for (Index depth = 0; depth < right.rows; ++depth) {
    const auto place = [&](Index col) {
      return panels + col / kPanelWidth * kPanelWidth * right.rows + depth * kPanelWidth + col % kPanelWidth;
    };
    Whole::store(real(0), place(padded - kLanes));
    each_vector(right.cols, [&](Index col, auto access) {
      Whole::store(access.load(right.row(depth) + col), place(col));
    });
  }
}

// Where the left factor's value for (row, depth) is: rows that run along the depth, as stored...
struct StoredRows {
  const float* data;
  Index stride;

  HWY_INLINE float at(Index row, Index depth) const { return data[row * stride + depth]; }
};

// ...or a copy with a tile's rows side by side, for a factor that is stored transposed.
struct PackedRows {
  static constexpr Index kStride = 8;
  const float* data;

  HWY_INLINE float at(Index row, Index depth) const { return data[depth * kStride + row]; }
};

template <Index kRows, Index kVectors, class Left>
HWY_INLINE void multiply_tile(Left left, const float* panel, Index depth, Matrix out, ConstMatrix addend) {
  Real sums[kRows][kVectors];
#pragma GCC unroll 6
  for (Index row = 0; row < kRows; ++row) {
    __builtin_prefetch(out.row(row) + out.cols - 1, 1);
    for (Real& sum : sums[row]) sum = real(0);
  }
#pragma GCC unroll 4
  for (Index k = 0; k < depth; ++k) {
    Real right[kVectors];
    for (Index v = 0; v < kVectors; ++v)
      right[v] = Whole::load(panel + (v / 2 * depth + k) * kPanelWidth + v % 2 * kLanes);
#pragma GCC unroll 6
    for (Index row = 0; row < kRows; ++row) {
      const Real value = real(left.at(row, k));
      for (Index v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(value, right[v], sums[row][v]);
    }
  }
#pragma GCC unroll 6
  for (Index row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (Index v = 0; v < kVectors; ++v) {
      const Index col = v * kLanes;
      const auto finish = [&](auto access) {
        const Real sum = sums[row][v];
        access.store(addend.data == nullptr ? sum : sum + access.load(addend.row(row) + col),
                     out.row(row) + col);
      };
      col + kLanes <= out.cols ? finish(Whole{}) : finish(Partial{out.cols - col});
    }
  }
}

// One tile's rows against every panel, while those rows stay in the first-level cache.
template <Index kRows = kTileRows, class Left>
HWY_NOINLINE HWY_FLATTEN void multiply_rows(Left left, const float* panels, Index depth, Matrix out,
                                            ConstMatrix addend) {
  if constexpr (kRows > 1) {
    if (out.rows < kRows) return multiply_rows<kRows - 1>(left, panels, depth, out, addend);
  }
  Index first = 0;
  // One or two rows have too few sums to keep the multipliers busy, so they take several panels at once. So
  // do more, with AVX-512's 32 registers.
  if constexpr (kRows <= 2 || kLanes == 16) {
    for (constexpr Index kVectors = kRows == 1 ? 8 : 4; first + kVectors * kLanes <= out.cols;
         first += kVectors * kLanes) {
      const Range cols{first, kVectors * kLanes};
      multiply_tile<kRows, kVectors>(left, panels + first * depth, depth, out.col_range(cols),
                                     addend.col_range(cols));
    }
  }
  for (; first < out.cols; first += kPanelWidth) {
    const Range cols = chunk(out.cols, first, kPanelWidth);
    const float* panel = panels + first * depth;
    if (cols.count > kLanes) {
      multiply_tile<kRows, 2>(left, panel, depth, out.col_range(cols), addend.col_range(cols));
    } else {
      multiply_tile<kRows, 1>(left, panel, depth, out.col_range(cols), addend.col_range(cols));
    }
  }
}

// Copies several tiles at once, so that it uses whole cache lines of the left factor.
void multiply_transposed(const Block& block) {
  constexpr Index kTiles = 8;
  constexpr Index kTileFloats = kBlockDepth * PackedRows::kStride + kLineFloats;
  alignas(64) std::array<float, kTiles * kTileFloats> copy;
  const Index depth = block.left.rows;
  for (Index first = 0; first < block.out.rows; first += kTiles * kTileRows) {
    const Range group = chunk(block.out.rows, first, kTiles * kTileRows);
    const Index full_tiles = group.count / kTileRows;
    for (Index k = 0; k < depth; ++k) {
      const float* from = block.left.row(k) + first;
      float* to = copy.data() + k * PackedRows::kStride;
      if (k + 8 < depth) prefetch(block.left.row(k + 8) + first, group.count + kLineFloats - 1);
      for (Index tile = 0; tile < full_tiles; ++tile) {
        std::memcpy(to + tile * kTileFloats, from + tile * kTileRows, kTileRows * sizeof(float));
      }
      for (Index row = full_tiles * kTileRows; row < group.count; ++row) {
        to[full_tiles * kTileFloats + row % kTileRows] = from[row];
      }
    }
    for (Index tile = 0; tile * kTileRows < group.count; ++tile) {
      const Range rows = chunk(group.end(), first + tile * kTileRows, kTileRows);
      multiply_rows(PackedRows{copy.data() + tile * kTileFloats}, block.panels, depth,
                    block.out.row_range(rows), block.addend.row_range(rows));
    }
  }
}

void multiply(const Block& block) {
  if (block.left_transposed) return multiply_transposed(block);
  // Even tiles: 20 rows as 5 + 5 + 5 + 5 keep the multipliers busy, but 6 + 6 + 6 + 2 would not.
  const Index tiles = divide_up(block.out.rows, kTileRows);
  for (Index tile = 0; tile < tiles; ++tile) {
    const Range rows = share(block.out.rows, tiles, tile);
    multiply_rows(StoredRows{block.left.row(rows.first), block.left.stride}, block.panels, block.left.cols,
                  block.out.row_range(rows), block.addend.row_range(rows));
  }
}
