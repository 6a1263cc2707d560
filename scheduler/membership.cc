#include "scheduler/membership.h"

#include <algorithm>

namespace congru {

Membership::Membership(const ClusterSpec& cluster) : timeout_seconds_(cluster.timeout_seconds) {
  for (const TaskId task : tasks_of(cluster)) members_[task];
}

bool Membership::heard(TaskId from, const Message& message) {
  const auto found = members_.find(from);
  if (found == members_.end()) return false;
  Member& member = found->second;
  member.silent_seconds = 0;
  if (const auto* hello = std::get_if<Hello>(&message)) member.hello = *hello;
  if (std::holds_alternative<Ready>(message)) member.ready = true;
  return true;
}

std::optional<TaskId> Membership::pass_time(double seconds) {
  // After a long gap it is the scheduler that was not listening: it was exporting, or suspended with Ctrl-Z.
  constexpr double kLongestTick = 0.25;
  for (auto& [task, member] : members_) {
    member.silent_seconds += std::min(seconds, kLongestTick);
    if (member.silent_seconds > timeout_seconds_) return task;
  }
  return std::nullopt;
}

bool Membership::all_present() const {
  return std::ranges::all_of(members_, [](const auto& entry) { return entry.second.hello.has_value(); });
}

bool Membership::all_ready() const {
  return std::ranges::all_of(members_, [](const auto& entry) { return entry.second.ready; });
}

}  // namespace congru
