#pragma once

#include <memory>

#include "comm/messages/messages.h"
#include "ops/collective.h"
#include "ops/rendezvous.h"

namespace congru {

// Where a task gets its devices, and the collective between them.
class TaskDevices {
 public:
  virtual ~TaskDevices() = default;

  // Each replica calls these two from its own thread, all at once.
  virtual std::unique_ptr<Device> open(Index replica) = 0;
  virtual std::unique_ptr<Collective> join(Device& device, Index replica, Rendezvous& rendezvous) = 0;
};

// What the scheduler assigned: GPUs with NCCL, or shares of the CPU's threads with a copying collective.
std::unique_ptr<TaskDevices> assigned_devices(const Start& start);

}  // namespace congru
