#pragma once

#include <chrono>

#include "comm/messages.h"

namespace congru {

// Where a role puts what it has to say. Sending never waits.
class Outbox {
 public:
  virtual ~Outbox() = default;
  virtual void send(TaskId to, Message message) = 0;
};

// A state machine that never waits and knows no socket, so one loop can drive it over ZeroMQ, another inside
// one process, and a test over a fake network.
class Role {
 public:
  virtual ~Role() = default;

  virtual void receive(TaskId from, Message message) = 0;
  // Does one bounded stretch of computing. Returns false if there was none to do.
  virtual bool work() { return false; }
};

// For a std::visit over messages.
template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

// For figures to report. Nothing that a role decides depends on it.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace congru
