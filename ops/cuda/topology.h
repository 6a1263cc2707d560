#pragma once

#include "ops/gpu.h"

namespace congru::cuda {

// Among the first `gpus` ordinals. None if the driver's management library is missing.
NvlinkGroups find_nvlink_groups(int gpus);

}  // namespace congru::cuda
