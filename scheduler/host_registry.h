#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/messages/role.h"

namespace congru {

// The hosts whose agents have joined, with the cores, memory and GPUs that each agent found.
class HostRegistry {
 public:
  struct Terms {
    Welcome welcome;
    std::string version;
    std::vector<Host>
        expected;  // If this is empty, it waits for all agents of one launch, whatever their names.
  };
  struct Event {
    enum Kind { kNone, kArrived, kLeft, kRefused } kind = kNone;
    std::string host;
    std::string remark;  // A warning, how it left, or why it was refused.
  };

  HostRegistry(Terms terms, Network& network) : terms_(std::move(terms)), network_(network) {}

  Event receive(TaskId agent, const Message& message);
  // For a host whose task needs no agent, since it is in this process.
  void admit(const Host& host) { agents_[{RoleKind::kAgent, 0}] = {host.name, host}; }
  void dismiss_all(const Dismiss& dismiss);
  // It is counted here, since the same agents may serve one run after another.
  Index next_incarnation() { return ++incarnations_; }

  // Whether an agent has joined under this name, even if it has made no offer yet.
  bool knows(const std::string& host) const;
  std::optional<TaskId> agent_of(const std::string& host) const;
  // It is remembered after the host has left.
  MeetingPoint meeting_point_on(const std::string& host) const;
  // The expected ones first, in their order.
  std::vector<Host> hosts() const;
  // Such as "the agents of hosts a and b". Empty once all are there.
  std::string awaited() const;
  bool empty() const { return agents_.empty(); }
  // The signal that an agent has passed on, or 0.
  int signal() const { return signal_; }
  bool has_lost_a_host() const { return has_lost_a_host_; }
  // An address at which another host has reached the scheduler, or an empty text.
  const std::string& reached_at() const { return reached_at_; }

 private:
  struct Entry {
    std::string name;
    std::optional<Host> host;  // Once it has made its offer.
  };

  Event on(TaskId agent, const Join& join);
  Event on(TaskId agent, const Offer& offer);
  Event refuse(TaskId agent, const std::string& host, const std::string& reason);
  const Host* description_of(const std::string& name) const;

  Terms terms_;
  Network& network_;
  std::map<TaskId, Entry> agents_;
  std::map<std::string, MeetingPoint> meeting_points_;
  Index launched_ = 1;
  Index duplicates_ = 0;  // Launched agents whose host had an agent already.
  Index incarnations_ = 0;
  int signal_ = 0;
  bool has_lost_a_host_ = false;
  std::string reached_at_;
};

}  // namespace congru
