#pragma once

#include <optional>
#include <set>

#include "runtime/task_roles.h"
#include "runtime/timeline_outbox.h"

namespace congru {

// A worker or a server through all its generations. It becomes what each Start says, and tells the scheduler
// when it is ready and when it has lost a link.
class Task final : public Role {
 public:
  Task(TaskId id, Network& network) : id_(id), network_(network), outbox_(network) {}

  void receive(TaskId from, Message message) override;
  bool work() override;
  bool has_background_work() const override { return roles_ && roles_->has_background_work(); }
  // Empty if it was told to stop, or else how it lost the scheduler.
  const std::optional<std::string>& end() const { return end_; }

 private:
  void handle(TaskId from, Message message);
  void begin(Start start);
  void on_probe(TaskId from);

  TaskId id_;
  Network& network_;
  TimelineOutbox outbox_;
  std::optional<std::string> end_;
  std::set<TaskId> unanswered_;  // The servers that a worker has probed.
  bool serves_program_ = false;
  std::optional<TaskRoles> roles_;
};

}  // namespace congru
