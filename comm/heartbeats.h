#pragma once

#include <future>
#include <string>

#include "comm/task_id.h"

namespace congru {

// Tells the scheduler that this process lives, from a thread of its own, so also while the task computes.
class Heartbeats {
 public:
  Heartbeats(TaskId self, const std::string& scheduler_address);
  Heartbeats(const Heartbeats&) = delete;
  ~Heartbeats();

  // Rethrows what ended the thread, if anything did.
  void check();

 private:
  std::promise<void> stop_;
  std::future<void> thread_;
};

}  // namespace congru
