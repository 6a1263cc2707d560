#include "launch/cluster/allocation.h"

#include <sched.h>

#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/process.h"
#include "base/temporary_folder.h"
#include "job/host_file.h"
#include "job/this_host.h"

namespace congru {
namespace {

std::optional<Index> number_in(const char* variable) {
  const std::string text = environment(variable);
  Index number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<Rank> rank_in(const char* rank_variable, const char* count_variable) {
  const std::optional<Index> rank = number_in(rank_variable);
  const std::optional<Index> count = number_in(count_variable);
  return rank && count > rank && rank >= 0 ? std::optional(Rank{*rank, *count}) : std::nullopt;
}

}  // namespace

std::optional<Rank> mpi_rank() {
  const std::optional<Rank> open_mpi = rank_in("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  return open_mpi ? open_mpi : rank_in("PMI_RANK", "PMI_SIZE");
}

std::optional<Rank> slurm_rank() { return rank_in("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"); }

std::optional<Rank> train_rank(Launcher launcher) {
  if (launcher == Launcher::kMpi) return mpi_rank();
  // The shell of `salloc` is a step of one task.
  const std::optional<Rank> rank = slurm_rank();
  return launcher == Launcher::kSlurm && rank && rank->count > 1 ? rank : std::nullopt;
}

std::vector<Host> slurm_hosts() {
  constexpr double kPatienceSeconds = 30;
  const std::string nodes =
      environment(train_rank(Launcher::kSlurm) ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST");
  if (nodes.empty()) return {};
  const TemporaryFolder folder;
  const Path names = folder.path() / "names";
  const Path errors = folder.path() / "errors";
  if (Process({{"scontrol", "show", "hostnames", nodes}, names, errors}).wait(kPatienceSeconds) != 0)
    throw Error("scontrol could not list the nodes {}: {}", nodes, read_file(errors));
  return read_host_file(names);
}

std::optional<Index> allocated_cores() {
  const std::optional<Index> cores = number_in("SLURM_CPUS_ON_NODE");
  return cores > 0 ? cores : std::nullopt;
}

std::string own_host_name() {
  const std::string node = environment("SLURMD_NODENAME");
  return node.empty() || mpi_rank() ? host_name() : node;
}

void use_every_core() {
  cpu_set_t all;
  std::memset(&all, 0xFF, sizeof all);
  ::sched_setaffinity(0, sizeof all, &all);
}

}  // namespace congru
