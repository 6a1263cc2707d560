#include "ops/cpu/token_products.h"

#include <cstring>

#include "base/checksum.h"
#include "ops/prefetch.h"

namespace congru::cpu {

void TokenProducts::forward(Linear<const float> layer, ConstMatrix in, Matrix out) {
  constexpr Index kMostFloats = 1 << 24;
  const Index cols = round_up(out.cols + in.cols, kLineFloats);
  const Matrix kept = kept_.resize(kMostFloats / cols, cols);
  if (in.rows > kept.rows / 2) return linear_forward(device_, layer, in, out);
  if (used_ + in.rows > kept.rows) {
    rows_by_hash_.clear();
    used_ = 0;
  }
  const Matrix inputs = kept.col_range({out.cols, in.cols});
  const Index first_new = used_;
  rows_.clear();
  const auto keep = [&](Index row) {
    std::copy_n(in.row(row), in.cols, inputs.row(used_));
    return used_++;
  };
  // In three passes, so that the cache misses of each overlap.
  hashes_.clear();
  for (Index row = 0; row < in.rows; ++row)
    hashes_.push_back(hash_of(std::as_bytes(std::span(in.row(row), in.cols))));
  for (Index row = 0; row < in.rows; ++row) {
    const auto [entry, is_new] = rows_by_hash_.try_emplace(hashes_[row], used_);
    rows_.push_back(is_new ? keep(row) : entry->second);
  }
  constexpr Index kRowsAhead = 8;
  for (Index row = 0; row < in.rows; ++row) {
    if (row + kRowsAhead < in.rows) prefetch_row(inputs.row(rows_[row + kRowsAhead]), in.cols);
    if (std::memcmp(inputs.row(rows_[row]), in.row(row), in.cols * kFloatBytes) != 0) rows_[row] = keep(row);
  }
  const Range fresh{first_new, used_ - first_new};
  const Matrix outputs = kept.col_range({0, out.cols});
  linear_forward(device_, layer, inputs.row_range(fresh), outputs.row_range(fresh));
  device_.gather_rows(outputs, rows_, out);
}

}  // namespace congru::cpu
