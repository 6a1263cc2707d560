#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"

namespace congru {

enum class RoleKind : std::uint8_t { kScheduler, kWorker, kServer, kAgent };

constexpr Index kMostTasks = 1024;  // Of each role.

// An agent draws its rank at random.
struct TaskId {
  RoleKind role = RoleKind::kScheduler;
  Index rank = 0;

  // "scheduler", "worker/2", "server/0" or "agent".
  std::string name() const;

  std::strong_ordering operator<=>(const TaskId&) const = default;
};

// One process. A task that is started again has a higher incarnation.
struct Peer {
  TaskId task;
  Index incarnation = 0;

  bool operator==(const Peer&) const = default;
};

constexpr TaskId kScheduler{};
constexpr TaskId worker_id(Index rank) { return {RoleKind::kWorker, rank}; }
constexpr TaskId server_id(Index rank) { return {RoleKind::kServer, rank}; }

// `pattern` is a name, or ends in a "*" that stands for any rest.
inline bool matches_task(std::string_view pattern, std::string_view name) {
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : pattern == name;
}

// The workers, then the servers.
std::vector<TaskId> tasks_of(const ClusterSpec& cluster);

inline TaskId holder_of_shard(const ClusterSpec& cluster, Index shard) {
  return cluster.servers == 0 ? worker_id(0) : server_id(shard);
}
inline bool holds_shard(const ClusterSpec& cluster, TaskId task) {
  return task.rank < cluster.shards() && task == holder_of_shard(cluster, task.rank);
}

}  // namespace congru
