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
  for (Index row = 0; row < in.rows; ++row) {
    const auto bytes = std::as_bytes(std::span(in.row(row), in.cols));
    const auto [entry, is_new] = rows_by_hash_.try_emplace(hash_of(bytes), used_);
    if (is_new || std::memcmp(inputs.row(entry->second), bytes.data(), bytes.size()) != 0)
      std::copy_n(in.row(row), in.cols, inputs.row(entry->second = used_++));
    rows_.push_back(entry->second);
  }
  const Range fresh{first_new, used_ - first_new};
  const Matrix outputs = kept.col_range({0, out.cols});
  linear_forward(device_, layer, inputs.row_range(fresh), outputs.row_range(fresh));
  device_.gather_rows(outputs, rows_, out);
}

}  // namespace congru::cpu
