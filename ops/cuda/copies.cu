#include <vector>

#include "ops/cuda/copies.h"
#include "ops/cuda/loops.cuh"

namespace congru::cuda {
namespace {

bool overlap(const Values& one, const Values& other) {
  if (one.empty() || other.empty()) return false;
  const auto first = [](const Values& values) { return reinterpret_cast<std::intptr_t>(values.data); };
  const auto width = [](const Values& values) { return values.cols * values.bytes_each(); };
  const auto pitch = [](const Values& values) { return values.stride * values.bytes_each(); };
  const auto end = [&](const Values& values) {
    return first(values) + (values.rows - 1) * pitch(values) + width(values);
  };
  if (end(one) <= first(other) || end(other) <= first(one)) return false;
  if (pitch(one) != pitch(other) || pitch(one) == 0) return true;
  // They may be different columns of one matrix.
  const Index distance = ((first(other) - first(one)) % pitch(one) + pitch(one)) % pitch(one);
  return distance < width(one) || distance + width(other) > pitch(one);
}

// As one long row where it can be, so that odd widths leave its quads aligned.
Copy flattened(Copy copy) {
  const auto whole = [&](const Values& values) {
    return values.empty() || (values.stride == values.cols && values.cols == copy.to.cols);
  };
  if (!whole(copy.from) || !whole(copy.to)) return copy;
  for (Values* values : {&copy.from, &copy.to})
    *values = {values->data, 1, values->rows * values->cols, values->narrow};
  return copy;
}

// A tile is a quad for each thread of a block. The copies' tiles are numbered one after the other.
struct alignas(float4) TiledCopy {
  Copy copy;
  Range tiles;
};

template <class Number>
__device__ Number* element_of(const Values& values, Index row, Index col) {
  return static_cast<Number*>(const_cast<void*>(values.data)) + row * values.stride + col;
}

__device__ void copy_quad(const Copy& copy, Index row, Index col) {
  const auto& [from, to, write] = copy;
  const Index given = row < from.rows ? from.cols - col : 0;
  const Quad quad = from.narrow ? load_quad(element_of<__nv_bfloat16>(from, row, col), given)
                                : load_quad(element_of<float>(from, row, col), given);
  to.narrow ? store_quad(quad, element_of<__nv_bfloat16>(to, row, col), to.cols - col)
            : put_quad(quad, element_of<float>(to, row, col), to.cols - col, write);
}

__global__ void copy_tiles(Staged<TiledCopy> staged) {
  Index tile = blockIdx.x;
  for (Index next = 0; next < staged.count; ++next) {
    const auto [copy, tiles] = staged.data[next];
    const Index quads = divide_up(copy.to.cols, kQuad);
    for (; tile < tiles.end(); tile += gridDim.x) {
      const Index at = (tile - tiles.first) * kBlock + threadIdx.x;
      if (at < copy.to.rows * quads) copy_quad(copy, at / quads, at % quads * kQuad);
    }
  }
}

}  // namespace

bool are_independent(const Copy& one, const Copy& other) {
  return !overlap(one.to, other.to) && !overlap(one.to, other.from) && !overlap(one.from, other.to);
}

void launch_copies(Queue& queue, std::span<const Copy> copies) {
  std::vector<TiledCopy> tiled;
  Index tiles = 0;
  for (const Copy& given : copies) {
    const Copy copy = flattened(given);
    tiled.push_back({copy, {tiles, divide_up(copy.to.rows * divide_up(copy.to.cols, kQuad), kBlock)}});
    tiles = tiled.back().tiles.end();
  }
  launch(queue, "copy", any_grid(tiles), kBlock, copy_tiles, std::span<const TiledCopy>(tiled));
}

}  // namespace congru::cuda
