#pragma once

#include <cstdint>

namespace congru::cpu {

// While it lives, this thread treats denormal floats as zero. They cost a hundred cycles each on some
// processors, and decaying gradients and moments are full of them.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint32_t saved_;
};

}  // namespace congru::cpu
