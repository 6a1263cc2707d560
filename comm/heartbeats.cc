#include "comm/heartbeats.h"

#include "comm/sockets.h"

namespace congru {
namespace {

// A fifth of the shortest timeout that a job may set.
constexpr std::chrono::milliseconds kInterval{200};

void beat(TaskId self, const std::string& scheduler_address, const std::future<void>& stop) {
  Sockets sockets(self);
  sockets.connect(kScheduler, scheduler_address);
  do {
    sockets.send(kScheduler, Heartbeat{});
  } while (stop.wait_for(kInterval) == std::future_status::timeout);
}

}  // namespace

Heartbeats::Heartbeats(TaskId self, const std::string& scheduler_address)
    : thread_(std::async(std::launch::async, beat, self, scheduler_address, stop_.get_future())) {}

Heartbeats::~Heartbeats() { stop_.set_value(); }

void Heartbeats::check() {
  if (thread_.valid() && thread_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    thread_.get();
}

}  // namespace congru
