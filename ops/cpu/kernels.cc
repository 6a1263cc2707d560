// Highway compiles this file once for each instruction set, and with it the "-inl.h" parts.

#include "ops/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "ops/cpu/transpose.h"
#include "ops/dropout_formula.h"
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
// Needs the vectors.
#include "ops/formulas-inl.h"
// Need the formulas.
#include "ops/cpu/dropout-inl.h"
#include "ops/cpu/gates-inl.h"
#include "ops/cpu/product-inl.h"
#include "ops/cpu/rows-inl.h"
#include "ops/cpu/softmax-inl.h"

}  // namespace

Kernels kernels() {
  return {.instruction_set = hwy::TargetName(HWY_TARGET),
          .panel_width = kPanelWidth,
          .pack = pack,
          .multiply = multiply,
          .gru_forward = gru_forward,
          .gru_backward = gru_backward,
          .add = add,
          .sum_of_squares = sum_of_squares,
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
#endif
