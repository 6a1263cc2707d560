#include "ops/cpu/multiplier.h"

#include <algorithm>

#include "base/error.h"

namespace congru::cpu {
namespace {

constexpr Index kPanelFloats = 72 * Index{1024};
// Every block of rows packs the right factor again, which fewer rows would not repay.
constexpr Index kFewestBlockRows = 48;
// Multiply-adds that take about as long as handing a task to another thread.
constexpr Index kSmallestProductTask = 1 << 17;

// No depth still makes one block, which writes the bias or zeros.
Index depth_blocks(const Product& product) {
  return std::max<Index>(1, divide_up(product.depth(), kBlockDepth));
}

// How many panels of one block of the depth fit a thread's room.
Index panels_that_fit(const Product& product, Index width) {
  return kPanelFloats / (std::max<Index>(1, divide_up(product.depth(), depth_blocks(product))) * width);
}

// Like `share`, in whole units.
Range share_units(Index total, Index unit, Index parts, Index part) {
  const Range units = share(divide_up(total, unit), parts, part);
  return chunk(total, units.first * unit, units.count * unit);
}

}  // namespace

Multiplier::Multiplier(Device& device, const Kernels& kernels, ThreadPool& pool)
    : device_(device), kernels_(kernels), pool_(pool), panels_(device) {}

void Multiplier::multiply(const Product& product) {
  expect(product.well_formed(), "factors whose shapes match");
  const Matrix out = product.out;
  if (out.empty()) return;
  const Matrix scratch = panels_.resize(pool_.threads(), kPanelFloats);

  const Index width = kernels_.panel_width;
  const Index panels = divide_up(out.cols, width);
  Index col_blocks = divide_up(panels, panels_that_fit(product, width));
  Index row_blocks = 1;
  const Index threads =
      std::clamp<Index>(out.size() * product.depth() / kSmallestProductTask, 1, pool_.threads());
  // Cut further until the threads get equal work, each time along the side that stays longer.
  while (col_blocks * row_blocks % threads != 0 && col_blocks * row_blocks < 8 * threads) {
    const Index block_rows = out.rows / (row_blocks + 1);
    if (block_rows >= kFewestBlockRows && block_rows >= out.cols / (col_blocks + 1)) {
      ++row_blocks;
    } else if (col_blocks < panels) {
      ++col_blocks;
    } else {
      break;
    }
  }
  const float* const packed = fixed_ != nullptr && product.right_transposed
                                  ? fixed_->panels_of(product.right, depth_blocks(product), device_, kernels_)
                                  : nullptr;
  pool_.run(col_blocks * row_blocks, [&](Index task, int thread) {
    multiply_part(product, share_units(out.rows, kTileRows, row_blocks, task / col_blocks),
                  share_units(out.cols, width, col_blocks, task % col_blocks), scratch.row(thread), packed);
  });
}

void Multiplier::multiply_lanes(const Product& product, Index lanes) {
  if (product.out.empty()) return;
  expect(product.lane(0, lanes).well_formed(), "factors whose shapes match");
  const Matrix scratch = panels_.resize(pool_.threads(), kPanelFloats);
  pool_.run(lanes, [&](Index lane, int thread) {
    const Product own = product.lane(lane, lanes);
    const Index cols = panels_that_fit(own, kernels_.panel_width) * kernels_.panel_width;
    for (Index first = 0; first < own.out.cols; first += cols)
      multiply_part(own, {0, own.out.rows}, chunk(own.out.cols, first, cols), scratch.row(thread));
  });
}

void Multiplier::multiply_part(const Product& product, Range rows, Range cols, float* room,
                               const float* packed) const {
  const Matrix out = product.out.row_range(rows).col_range(cols);
  ConstMatrix addend = ConstMatrix{product.bias, product.out.rows, product.out.cols, 0}.col_range(cols);
  if (product.write == Write::kAdd) addend = out;
  const Index blocks = depth_blocks(product);
  for (Index block = 0; block < blocks; ++block) {
    const Range depth = share(product.depth(), blocks, block);
    if (packed == nullptr)
      kernels_.pack(product.right_transposed ? product.right.row_range(cols).col_range(depth)
                                             : product.right.row_range(depth).col_range(cols),
                    product.right_transposed, room);
    const Index place =
        round_up(product.out.cols, kernels_.panel_width) * depth.first + cols.first * depth.count;
    kernels_.multiply({.left = product.left_transposed ? product.left.row_range(depth).col_range(rows)
                                                       : product.left.row_range(rows).col_range(depth),
                       .left_transposed = product.left_transposed,
                       .panels = packed == nullptr ? room : packed + place,
                       .out = out,
                       .addend = addend});
    addend = out;
  }
}

}  // namespace congru::cpu
