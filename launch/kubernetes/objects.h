#pragma once

#include <string>

#include "launch/kubernetes/deployment.h"
#include "scheduler/placement/plan.h"

namespace congru {

// A YAML stream: the job file, a Service for the scheduler, and a Job for it and for each task. Each task's
// pod is a host of its own, so it is Kubernetes that keeps the rules, as affinities. The plan gives the
// sizes. The job is for `congru run` if it has a `rank_command`.
std::string kubernetes_objects(const Job& job, const Plan& plan, const Deployment& deployment);

}  // namespace congru
