#pragma once

#include "ops/cuda_module.h"

namespace congru::cuda {

// Opens no context. `nccl` is that library's version number.
GpuSurvey survey(int nccl);

}  // namespace congru::cuda
