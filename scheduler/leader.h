#pragma once

#include "comm/role.h"

namespace congru {

// The role of the scheduler's process, in training or over a user's program. A run that cannot go on is an
// Error from any of its calls.
class Leader : public Role {
 public:
  // Sets the time, in seconds since it was made. Nothing happens before the first tick.
  virtual void tick(double now) = 0;
  virtual void interrupt(int signal) = 0;
  // Every task has been told to stop.
  virtual bool stopped() const = 0;
};

}  // namespace congru
