#pragma once

#include "comm/messages/control.h"
#include "scheduler/placement/plan.h"

namespace congru {

// What the plan says to one rank of a user's program. `local_rank` numbers it among the ranks of its host.
RankSetup rank_setup(const Plan& plan, const ClusterSpec& cluster, const PlacedTask& task, Index local_rank);

}  // namespace congru
