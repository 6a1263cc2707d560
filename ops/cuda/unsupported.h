#pragma once

#include "base/error.h"

namespace congru::cuda {

// cuDNN refused a call, and did nothing.
class Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace congru::cuda
