#pragma once

#include "ops/error.h"

namespace congru::cuda {

// cuDNN cannot do this, though the call was right.
class Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace congru::cuda
