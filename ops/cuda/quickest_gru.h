#pragma once

#include <memory>

#include "ops/cuda/gru.h"

namespace congru::cuda {

// That kernel keeps a small GRU's weights on the chip through all time steps.
bool has_persistent_kernel(const GruShape& shape, Precision precision);

// cuDNN's persistent kernel where it applies and is allowed, and else the standard one. The shapes decide and
// not a timing, which could choose other bits in the next run.
std::unique_ptr<Gru> quickest_gru(const GruSetup& setup);

}  // namespace congru::cuda
