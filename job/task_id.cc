#include "job/task_id.h"

#include <fmt/format.h>

namespace congru {

std::string TaskId::name() const {
  if (role == RoleKind::kScheduler) return "scheduler";
  if (role == RoleKind::kAgent) return "agent";
  return fmt::format("{}/{}", role == RoleKind::kWorker ? "worker" : "server", rank);
}

std::vector<TaskId> tasks_of(const ClusterSpec& cluster) {
  std::vector<TaskId> tasks;
  for (Index rank = 0; rank < cluster.workers; ++rank) tasks.push_back(worker_id(rank));
  for (Index rank = 0; rank < cluster.servers; ++rank) tasks.push_back(server_id(rank));
  return tasks;
}

}  // namespace congru
