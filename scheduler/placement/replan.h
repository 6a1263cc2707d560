#pragma once

#include "scheduler/placement/plan.h"

// Plans for a job whose hosts have changed while it runs. They keep its rules, its kind of device and its
// replicas a worker, and so its bits.

namespace congru {

// The job's workers, or more if it has the slices to keep them busy.
Index most_useful_workers(const Job& job);

// Starts over on `hosts`, with about as many tasks a host as `first` had.
Verdict replan(const Job& job, const ModelInfo& model_info, const Plan& first,
               const std::vector<Host>& hosts);

// Leaves every task of `plan` where it is, and adds a worker on one of `hosts`.
Verdict add_worker(const Job& job, const ModelInfo& model_info, const Plan& plan,
                   const std::vector<Host>& hosts);

// Leaves the tasks on `hosts` where they are, and moves the others there too.
Verdict relocate(const Job& job, const ModelInfo& model_info, const Plan& plan,
                 const std::vector<Host>& hosts);

// A user's program declares its parameters after its tasks are placed. This spreads them over the servers.
Verdict with_parameters(Job job, const ModelInfo& model_info, Plan plan);

Index count_tasks(const Plan& plan, RoleKind role);

}  // namespace congru
