#pragma once

#include "base/index.h"

namespace congru::cuda {

// Values that the host has put into the GPU's memory. A kernel that takes its arguments in this way can be
// replayed in a graph with other ones.
template <class T>
struct Staged {
  const T* data = nullptr;
  Index count = 0;
};

}  // namespace congru::cuda
