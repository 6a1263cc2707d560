#pragma once

#include <functional>

#include "launch/cluster/join.h"

// What `congru` does inside the pods of `congru manifest`.
//
// Kubernetes cannot end one Job because another has ended. So an agent outlives each scheduler that it meets,
// and the last scheduler writes into the run folder, or to its URL, that the deployment has ended. A
// deployment is one set of objects. Those of a run folder are numbered, so that pods do not take an earlier
// one's end for their own.

namespace congru {

// A hidden flag of `train`, `run` and `join`, with the deployment's number.
constexpr const char* kDeploymentFlag = "--deployment";
// The scheduler's pods have their Job's uid in this variable.
constexpr const char* kJobUidVariable = "CONGRU_JOB_UID";

// The number for new objects. It stays the same until they have ended.
Index next_deployment(const RunFolder& folder);

// Calls `command`, which is `train` or `run`, until the deployment ends or this pod is stopped. Both return
// the exit status.
int schedule_in_pod(Index deployment, const RunFolder& folder, const Signals& signals,
                    const std::function<int()>& command);
int join_in_pod(Index deployment, const RunFolder& folder, JoinOptions options, Signals& signals);

}  // namespace congru
