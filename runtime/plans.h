#pragma once

#include "scheduler/placement/plan.h"

// Plans for hosts as they are described and as they really are. A job that cannot be placed is a
// PlacementError.

namespace congru {

// First as `congru plan` would, and then, if the job describes its host, against what is really here.
Plan plan_here(const Job& job, const ModelInfo& model_info, const Host& here);
// Before the data is read: without memory, which depends on the vocabulary, or the rules, which may too.
Plan plan_devices_here(Job job, Host here);

// Before any agent is started. It cannot judge hosts that are only named.
void check_described_hosts(const Job& job, const ModelInfo& model_info);
// `found` begins with the job's hosts, as their agents found them.
Plan plan_on_found_hosts(const Job& job, const ModelInfo& model_info, std::vector<Host> found);

// Throws a PlacementError if the host lets a process open too few files for the job's connections,
// and for the files of a checkpoint that it resumes from.
void check_open_files(const Job& job, const Host& host, Index checkpoint_files = 0);

// "cuda:0" and "cuda:1", or "cpu".
std::vector<std::string> device_names(const PlacedTask& task);
// "cuda:0, cuda:1", or "cpu (2 threads)".
std::string devices_of(const Plan& plan, const PlacedTask& task);

}  // namespace congru
