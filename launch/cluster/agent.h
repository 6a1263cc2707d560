#pragma once

#include <optional>
#include <vector>

#include "comm/messages/role.h"

namespace congru {

// What an agent can do to its host. Tests have their own.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual Offer inspect(const Welcome& welcome) = 0;
  // Only ever Congru's own worker or server, or the program on the agent's command line.
  virtual void start(const Spawn& spawn) = 0;
  virtual void kill(TaskId task) = 0;
  virtual void signal(TaskId /*task*/, int /*number*/) {}
  // By that program, since the last call.
  virtual std::vector<Printed> printed() { return {}; }
  // Those that have ended by themselves since the last call.
  virtual std::vector<Exited> reap() = 0;
};

// Offers one host to the scheduler, and starts and ends tasks there as it is told.
class Agent final : public Role {
 public:
  Agent(Join join, Network& network, Machine& machine);

  void receive(TaskId from, Message message) override;
  bool work() override;
  void pass_on(int signal);

  bool welcomed() const { return welcomed_; }
  // Set once it was dismissed, or has lost the scheduler.
  const std::optional<Dismiss>& end() const { return end_; }
  // How it lost the scheduler, if it did.
  const std::string& loss() const { return loss_; }

 private:
  Network& network_;
  Machine& machine_;
  bool welcomed_ = false;
  bool signalled_ = false;
  std::optional<Dismiss> end_;
  std::string loss_;
};

}  // namespace congru
