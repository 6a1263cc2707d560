#pragma once

#include <map>
#include <optional>

#include "comm/messages.h"

namespace congru {

// Which of a job's tasks have appeared, which are ready, and how long each has been silent.
class Membership {
 public:
  struct Member {
    std::optional<Hello> hello;
    bool ready = false;
    double silent_seconds = 0;
  };

  explicit Membership(const ClusterSpec& cluster);

  // Returns false for a task that is not of this job.
  bool heard(TaskId from, const Message& message);
  // Returns a task that has now been silent for too long, if there is one.
  std::optional<TaskId> pass_time(double seconds);

  bool all_present() const;
  bool all_ready() const;
  const std::map<TaskId, Member>& members() const { return members_; }

 private:
  std::map<TaskId, Member> members_;
  double timeout_seconds_;
};

}  // namespace congru
