#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "job/job.h"

// What Slurm and MPI tell the processes that they start.

namespace congru {

struct Rank {
  Index rank = 0;
  Index count = 1;
};

// Where mpirun or srun has started this process.
std::optional<Rank> mpi_rank();
std::optional<Rank> slurm_rank();
// Where the job's launcher has started `congru train` itself on every host, so that rank 0 is to be the
// scheduler and the others its agents.
std::optional<Rank> train_rank(Launcher launcher);

// In a heterogeneous job of Slurm's, each host has this label, with the number of its component.
constexpr const char* kHetGroupLabel = "het_group";
// Empty in any other job. A node that is in several components counts to the first.
std::vector<Host> hosts_of_het_groups();
// How many the allocation has on each node that has any.
std::map<std::string, Index> gpus_by_node();
// Empty outside an allocation.
std::vector<Host> slurm_hosts();
std::optional<Index> allocated_cores();
// As the scheduler's list of hosts has it.
std::string own_host_name();
// Whether the `mpirun` in PATH is MPICH's, which takes other flags than Open MPI's.
bool mpirun_is_hydra();

// Undoes a launcher's binding to a core. Control groups still apply.
void use_every_core();

}  // namespace congru
