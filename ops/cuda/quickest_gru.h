#pragma once

#include <memory>

#include "ops/cuda/gru.h"

namespace congru::cuda {

// cuDNN's persistent kernel, which keeps a small GRU's weights on the chip through all time steps, where it
// applies; and else the standard one. The shapes decide and not a timing, which could choose other bits in
// the next run.
std::unique_ptr<Gru> quickest_gru(const GruSetup& setup);

}  // namespace congru::cuda
