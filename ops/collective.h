#pragma once

#include <span>

#include "ops/matrix.h"

namespace congru {

struct Broadcast {
  Matrix values;
  Index root = 0;
};

// One rank's part in operations over several devices. All ranks make the same calls in the same order, each
// from its own thread, on contiguous matrices of equal sizes.
//
// An operation starts after the work that the rank's device already has, and runs beside what it gets later.
// Nothing may touch its matrices before `finish`.
class Collective {
 public:
  virtual ~Collective() = default;

  // Every rank ends with the same bits.
  virtual void all_reduce(std::span<const Matrix> sums) = 0;
  virtual void broadcast(std::span<const Broadcast> broadcasts) = 0;
  // Waits for all that was started. An error or a missed deadline throws, and ends the collective for good.
  virtual void finish() = 0;
  // Ends it for good, and with it whatever still waits on the device for a rank that has failed.
  virtual void abort() noexcept = 0;
};

}  // namespace congru
