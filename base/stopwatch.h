#pragma once

#include <chrono>

namespace congru {

// Measures wall time. Roles get the time from their loop, and use this only for figures that they report.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace congru
