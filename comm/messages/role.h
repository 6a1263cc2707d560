#pragma once

#include <utility>

#include "base/overloaded.h"
#include "base/stopwatch.h"
#include "comm/messages/messages.h"

namespace congru {

// Where a role puts what it has to say. Sending never waits.
class Outbox {
 public:
  virtual ~Outbox() = default;
  // What is sent to a lost peer is dropped.
  virtual void send(TaskId to, Message message) = 0;
  // Says, from within a long stretch of work, that it is not stuck.
  virtual void progressed() {}
  // Sent and received so far, where messages are bytes at all.
  virtual Index bytes_moved() { return 0; }
  // Whether the loop that drives the role lets its BackgroundWork have a thread.
  virtual bool allows_threads() const { return false; }
  // Whether the task is on this host, so that no wire lies between.
  virtual bool is_near(TaskId /*task*/) { return false; }
  // Of memory for that device whose contents reach such a task without a copy.
  virtual Allocator& allocator_for(Device& device) { return device; }
};

// For the roles that also decide whom their process talks to. Inside one process there is nothing to decide.
class Network : public Outbox {
 public:
  // Replaces any link to an earlier incarnation.
  virtual void connect(const Contact& /*contact*/) {}
  // Nothing more is heard from this process, not even what has already arrived.
  virtual void disconnect(Peer /*peer*/) {}
  // Messages of earlier generations are dropped from now on.
  virtual void enter(Index /*generation*/) {}
  virtual void set_deadlines(Deadlines /*deadlines*/) {}
};

// How long a loop waits for a message while its role has background work.
constexpr std::chrono::milliseconds kBackgroundPoll{2};

// A state machine that never waits and knows no socket, so one loop can drive it over ZeroMQ, another inside
// one process, and a test over a fake network.
class Role {
 public:
  virtual ~Role() = default;

  virtual void receive(TaskId from, Message message) = 0;
  // Does one bounded stretch of computing. Returns false if there was none to do.
  virtual bool work() { return false; }
  // If so, the loop should call `work` again soon, even if no message comes.
  virtual bool has_background_work() const { return false; }
};

}  // namespace congru
