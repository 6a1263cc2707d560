// Highway compiles this file once for each instruction set, and with it the "-inl.h" parts.

#include "ops/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "ops/cpu/transpose.h"
#include "ops/dropout_formula.h"
#include "ops/finite.h"
#include "ops/loss_formulas.h"
#include "ops/top_formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/kernels.cc"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace congru::cpu::HWY_NAMESPACE {
namespace {

#include "ops/cpu/vectors-inl.h"
// Need the vectors.
#include "ops/cpu/draws-inl.h"
#include "ops/formulas-inl.h"
// Need the draws or the formulas.
#include "ops/cpu/dropout-inl.h"
#include "ops/cpu/gates-inl.h"
#include "ops/cpu/product-inl.h"
#include "ops/cpu/rows-inl.h"
#include "ops/cpu/scattered-inl.h"
#include "ops/cpu/softmax-inl.h"
#include "ops/cpu/update-inl.h"

}  // namespace

Kernels kernels() {
  return {.instruction_set = hwy::TargetName(HWY_TARGET),
          .panel_width = kPanelWidth,
          .pack = pack,
          .multiply = multiply,
          .gru_forward = gru_forward,
          .gru_backward = gru_backward,
          .add = add,
          .all_finite = all_finite,
          .square_rows = square_rows,
          .copy_rows = copy_rows,
          .add_rows = add_rows,
          .sum_rows = sum_rows,
          .draw_rows = draw_rows,
          .update = update,
          .elementwise = elementwise,
          .dropout = dropout,
          .softmax = softmax,
          .softmax_backward = softmax_backward,
          .softmax_loss = softmax_loss,
          .fold_top = fold_top,
          .fold_logits = fold_logits,
          .sampled_loss = sampled_loss};
}

}  // namespace congru::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace congru::cpu {

HWY_EXPORT(kernels);

Kernels best_kernels() { return HWY_DYNAMIC_DISPATCH(kernels)(); }

}  // namespace congru::cpu

bool congru::all_finite(std::span<const float> values) {
  return cpu::best_kernels().all_finite(values.data(), std::ssize(values));
}
#endif
