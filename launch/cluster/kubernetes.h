#pragma once

#include <string>

#include "base/file.h"
#include "scheduler/placement/plan.h"

namespace congru {

// What is empty gets a default.
struct Deployment {
  std::string name;
  std::string image;
  std::string claim;  // The volume that all pods share.
  std::string mount;
  std::string run_folder;
};

// A YAML stream: the job file, a Service for the scheduler, and a Job for it and for each task. Each task's
// pod is a host of its own, so it is Kubernetes that keeps the rules, as affinities. The plan gives the
// sizes.
std::string kubernetes_objects(const Job& job, const Plan& plan, Deployment deployment);

}  // namespace congru
