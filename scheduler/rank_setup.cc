#include "scheduler/rank_setup.h"

#include <algorithm>

#include "scheduler/placement/gpus.h"

namespace congru {

RankSetup rank_setup(const Plan& plan, const ClusterSpec& cluster, const PlacedTask& task, Index local_rank) {
  RankSetup setup{.workers = cluster.workers, .gpus = task.gpus, .threads = task.threads.value_or(1)};
  if (!task.gpus.empty() || cluster.device == DeviceChoice::kCpu) {
    setup.visible_gpus = task.gpus;
  } else if (const auto shared = gpu_sets(plan.hosts[task.host], {cluster.gpus}); !shared.empty()) {
    setup.visible_gpus = shared[local_rank % shared.size()];
  }
  // Programs take LOCAL_RANK as the number of their GPU, and CUDA numbers the visible ones from 0. So a rank
  // that sees only its own is told that it is alone on its host.
  if (setup.visible_gpus && !setup.visible_gpus->empty()) return setup;
  setup.local_rank = local_rank;
  setup.local_workers = std::ranges::count_if(plan.tasks, [&](const PlacedTask& other) {
    return other.id.role == RoleKind::kWorker && other.host == task.host;
  });
  return setup;
}

}  // namespace congru
