#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "comm/role.h"

namespace congru {

// One task's links over ZeroMQ, for one thread. It can send to those that it connected to, and to those that
// it has heard from. Queues have no limit, since the protocol bounds what is under way.
class Sockets final : public Outbox {
 public:
  explicit Sockets(TaskId self);
  ~Sockets() override;

  void listen(const std::string& address);
  void connect(TaskId peer, const std::string& address);

  void send(TaskId to, Message message) override;
  // Nothing, if no message came within the timeout.
  std::optional<Envelope> receive(std::chrono::milliseconds timeout);

 private:
  struct Links;

  TaskId self_;
  std::unique_ptr<Links> links_;
};

}  // namespace congru
