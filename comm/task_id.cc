#include "comm/task_id.h"

#include <fmt/core.h>

#include <charconv>

namespace congru {

std::string TaskId::name() const {
  if (role == RoleKind::kScheduler) return "scheduler";
  return fmt::format("{}/{}", role == RoleKind::kWorker ? "worker" : "server", rank);
}

std::optional<TaskId> TaskId::parse(std::string_view name) {
  Index rank = 0;
  const std::string_view digits = name.substr(name.find('/') + 1);
  std::from_chars(digits.data(), digits.data() + digits.size(), rank);
  for (const TaskId id : {kScheduler, worker_id(rank), server_id(rank)}) {
    if (rank >= 0 && id.name() == name) return id;
  }
  return std::nullopt;
}

std::vector<TaskId> tasks_of(const ClusterSpec& cluster) {
  std::vector<TaskId> tasks;
  for (Index rank = 0; rank < cluster.workers; ++rank) tasks.push_back(worker_id(rank));
  for (Index rank = 0; rank < cluster.servers; ++rank) tasks.push_back(server_id(rank));
  return tasks;
}

}  // namespace congru
