#include "launch/cluster/allocation.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "base/temporary_folder.h"
#include "job/host_file.h"
#include "job/this_host.h"

namespace congru {
namespace {

std::optional<Index> number_in_variable(const char* variable) {
  const std::string text = environment(variable);
  Index number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<Rank> rank_in(const char* rank_variable, const char* count_variable) {
  const std::optional<Index> rank = number_in_variable(rank_variable);
  const std::optional<Index> count = number_in_variable(count_variable);
  return rank && count > rank && rank >= 0 ? std::optional(Rank{*rank, *count}) : std::nullopt;
}

// What the command prints. It is an Error if it fails.
std::string output_of(const std::vector<std::string>& words, const Path& file) {
  constexpr double kPatienceSeconds = 30;
  const Path errors = Path(file) += ".errors";
  if (Process({words, file, errors}).wait(kPatienceSeconds) != 0)
    throw Error("`{}` failed: {}", fmt::join(words, " "), read_file(errors));
  return read_file(file);
}

// Of a list such as "node[1-4]".
std::vector<Host> nodes_in(const std::string& nodes) {
  if (nodes.empty()) return {};
  const TemporaryFolder folder;
  const Path names = folder.path() / "names";
  output_of({"scontrol", "show", "hostnames", nodes}, names);
  return read_host_file(names);
}

// In a line of scontrol's, such as " Nodes=a,b GRES=gpu:2(IDX:0-1)".
std::string field_in(const std::string& line, const std::string& name) {
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    if (word.starts_with(name + "=")) return word.substr(name.size() + 1);
  }
  return "";
}

// In a list such as "gpu:a100:2(IDX:0,2),nic(CNT:1)".
Index gpus_in(const std::string& resources) {
  Index gpus = 0;
  std::istringstream items(resources);
  for (std::string item; std::getline(items, item, ',');) {
    item = item.substr(0, item.find('('));
    if (item.starts_with("gpu:")) gpus += std::atoi(item.substr(item.rfind(':') + 1).c_str());
  }
  return gpus;
}

// Slurm's own PMI2 sets PMI_RANK too, so that variable does not tell.
bool under_mpirun() {
  return !environment("OMPI_COMM_WORLD_RANK").empty() || !environment("MPI_LOCALRANKID").empty();
}

// The shell of `srun --pty` is task 0 of a step, but what is typed into it runs on its node alone. So does a
// batch script that inherits its variables. The tasks of another srun inherit them too, but have no terminal.
bool in_shell_of_srun() {
  if (environment("SLURM_PTY_PORT").empty() || number_in_variable("SLURM_PROCID") != 0) return false;
  return std::ifstream("/dev/tty").is_open() || environment("ENVIRONMENT") == "BATCH";
}

}  // namespace

std::optional<Rank> mpi_rank() {
  if (in_shell_of_srun() && !under_mpirun()) return std::nullopt;
  const std::optional<Rank> open_mpi = rank_in("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  return open_mpi ? open_mpi : rank_in("PMI_RANK", "PMI_SIZE");
}

std::optional<Rank> slurm_rank() {
  return in_shell_of_srun() ? std::nullopt : rank_in("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
}

std::optional<Rank> train_rank(Launcher launcher) {
  if (launcher == Launcher::kMpi) return mpi_rank();
  // The shell of `salloc` is a step of one task.
  const std::optional<Rank> rank = slurm_rank();
  return launcher == Launcher::kSlurm && rank && rank->count > 1 ? rank : std::nullopt;
}

std::vector<Host> hosts_of_het_groups() {
  std::vector<Host> hosts;
  for (Index group = 0; group < number_in_variable("SLURM_HET_SIZE"); ++group) {
    const auto nodes_under = [&](const char* word) {
      return environment(fmt::format("SLURM_JOB_NODELIST_{}_GROUP_{}", word, group).c_str());
    };
    // Where srun itself makes the allocation, it sets only the older name.
    for (Host& host : nodes_in(nodes_under("HET").empty() ? nodes_under("PACK") : nodes_under("HET"))) {
      host.labels[kHetGroupLabel] = std::to_string(group);
      if (std::ranges::count(hosts, host.name, &Host::name) == 0) hosts.push_back(std::move(host));
    }
  }
  return hosts;
}

std::map<std::string, Index> gpus_by_node() {
  const std::string job = environment("SLURM_JOB_ID");
  if (job.empty()) return {};
  std::istringstream lines(
      output_of({"scontrol", "--details", "show", "job", job}, TemporaryFolder().path() / "job"));
  std::map<Index, std::string> nodes_by_gpus;
  // It also shows the other jobs of an array.
  bool own = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("JobId="))
      own = line.starts_with("JobId=" + job + " ") || field_in(line, "HetJobId") == job;
    const std::string nodes = field_in(line, "Nodes");
    const Index gpus = gpus_in(field_in(line, "GRES"));
    if (own && !nodes.empty() && gpus > 0) nodes_by_gpus[gpus] += "," + nodes;
  }
  std::map<std::string, Index> by_node;
  for (const auto& [gpus, nodes] : nodes_by_gpus) {
    for (const Host& node : nodes_in(nodes.substr(1))) by_node.emplace(node.name, gpus);
  }
  return by_node;
}

std::vector<Host> slurm_hosts() {
  const std::vector<Host> labelled = hosts_of_het_groups();
  if (!train_rank(Launcher::kSlurm))
    return labelled.empty() ? nodes_in(environment("SLURM_JOB_NODELIST")) : labelled;
  std::vector<Host> hosts = nodes_in(environment("SLURM_STEP_NODELIST"));
  for (Host& host : hosts) {
    if (const auto found = std::ranges::find(labelled, host.name, &Host::name); found != labelled.end())
      host = *found;
  }
  return hosts;
}

std::optional<Index> allocated_cores() {
  const std::optional<Index> cores = number_in_variable("SLURM_CPUS_ON_NODE");
  return cores > 0 ? cores : std::nullopt;
}

std::string own_host_name() {
  // mpirun hands the first node's variables to the ranks on all others.
  const std::string node = environment("SLURMD_NODENAME");
  return node.empty() || under_mpirun() ? host_name() : node;
}

bool mpirun_is_hydra() {
  try {
    const std::string version = output_of({"mpirun", "--version"}, TemporaryFolder().path() / "version");
    return version.find("HYDRA") != std::string::npos;
  } catch (const Error&) {
    return false;  // The launch itself will say what is wrong.
  }
}

void use_every_core() {
  cpu_set_t all;
  std::memset(&all, 0xFF, sizeof all);
  ::sched_setaffinity(0, sizeof all, &all);
}

}  // namespace congru
