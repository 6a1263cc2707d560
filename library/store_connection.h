#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "comm/net/links.h"

namespace congru {

// For one `receive` of a longer wait. The links' deadlines, and the scheduler's, end every such wait.
constexpr std::chrono::milliseconds kWaitPeriod{50};

// A rank's connection to the scheduler and the servers, in a cluster or in its own process.
class StoreConnection {
 public:
  virtual ~StoreConnection() = default;

  // After the rank's last message.
  virtual void close() {}
  virtual Network& network() = 0;
  // Nothing, if no message came within the timeout.
  virtual std::optional<Incoming> receive(std::chrono::milliseconds timeout) = 0;
  // From any thread: `receive` returns at once.
  virtual void wake() {}
  // If not, every call ends by itself.
  virtual bool waits_for_others() const { return true; }
  // Whether the rank is in a loop that has a folder to save to.
  virtual void set_saves_on_signal(bool /*saves*/) {}

  Index rank = 0;
  RankSetup setup;
  std::atomic<bool> interrupted = false;  // Any thread may set it.
};

// Connects to the job that has started this process. If none has, it starts a server inside the process.
std::unique_ptr<StoreConnection> open_connection();

// The next message, if one comes in time. One that ends the run is an Error.
std::optional<Incoming> next_message(StoreConnection& connection, std::chrono::milliseconds timeout);
// Tells the scheduler that the rank has closed its Store, and waits for its answer.
void say_finished(StoreConnection& connection);

}  // namespace congru
