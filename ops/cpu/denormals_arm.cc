#include <fpu_control.h>

#include "ops/cpu/denormals.h"

namespace congru::cpu {

FlushDenormals::FlushDenormals() {
  constexpr fpu_control_t kFlushToZero = 1U << 24U;
  _FPU_GETCW(saved_);
  _FPU_SETCW(saved_ | kFlushToZero);
}

FlushDenormals::~FlushDenormals() { _FPU_SETCW(saved_); }

}  // namespace congru::cpu
