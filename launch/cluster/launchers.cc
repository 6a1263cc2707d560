#include "launch/cluster/launchers.h"

#include <fmt/ranges.h>
#include <sys/wait.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "base/wording.h"
#include "launch/cluster/allocation.h"
#include "runtime/contact_files.h"

namespace congru {
namespace {

using Words = std::vector<std::string>;

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

std::string shell_line(Words words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

std::string program_of(const ClusterSpec& cluster) {
  return cluster.program.empty() ? own_program().string() : cluster.program;
}

// Its scheduler is listening already, so it need not wait long to tell that it cannot reach it.
Words join_words(const std::string& program, const ClusterSpec& cluster, const Invitation& invitation,
                 const std::string& name) {
  Words words{program, "join", invitation.address,
              fmt::format("--wait={}", std::min(cluster.timeout_seconds, cluster.start_seconds / 2))};
  if (!name.empty()) words.push_back("--name=" + name);
  for (const std::string& word : cluster.rank_command)
    words.push_back(fmt::format("{}=+{}", kRankWordFlag, word));
  return words;
}

Launch on_this_host(const ClusterSpec& cluster, const Invitation& invitation, const std::string& name) {
  Words words = join_words(own_program(), cluster, invitation, name);
  words.emplace_back("--secret-file=-");
  return {{.arguments = words,
           .output = invitation.log_folder / "agent.log",
           .input = invitation.secret.text() + "\n"},
          name};
}

Launch through_ssh(const ClusterSpec& cluster, const Invitation& invitation, const Host& host) {
  Words remote = join_words(program_of(cluster), cluster, invitation, host.name);
  remote.emplace_back("--secret-file=-");
  Words words{"ssh", "-T",
              "-o",  "BatchMode=yes",
              "-o",  fmt::format("ConnectTimeout={:.0f}", std::ceil(cluster.timeout_seconds))};
  if (!host.address.empty()) append(words, {"-o", "HostName=" + replaced(host.address, '%', "%%")});
  append(words, {"--", host.name, shell_line(remote)});
  return {{.arguments = words,
           .output = invitation.log_folder / fmt::format("agent-{}.log", replaced(host.name, '/', "-")),
           .input = invitation.secret.text() + "\n",
           .own_group = true},
          host.name};
}

Launch of_every_host(Words words, const Invitation& invitation) {
  const Path log = invitation.log_folder / (words.front() + ".log");
  return {{.arguments = std::move(words),
           .output = log,
           .environment = {fmt::format("{}={}", kSecretVariable, invitation.secret.text())},
           .own_group = true}};
}

Launch through_srun(const ClusterSpec& cluster, const Invitation& invitation, const Words& nodes,
                    const Words& own_flags) {
  // Each agent gets all that its node has in the allocation, and one's death does not end the others.
  Words words{"srun",
              fmt::format("--nodes={}", nodes.size()),
              fmt::format("--ntasks={}", nodes.size()),
              "--ntasks-per-node=1",
              fmt::format("--nodelist={}", fmt::join(nodes, ",")),
              "--whole",
              "--overlap",
              "--mem=0",
              "--cpu-bind=none",
              "--gpu-bind=none",
              "--mpi=none",
              "--export=ALL",
              "--input=none",
              "--label",
              "--no-kill",
              "--kill-on-bad-exit=0",
              "--wait=0"};
  append(words, own_flags);
  append(words, join_words(program_of(cluster), cluster, invitation, ""));
  Launch launch = of_every_host(words, invitation);
  // srun reads these as options. They describe the allocation's tasks, and conflict with one agent a node.
  launch.command.not_inherited = {"SLURM_CPU_BIND",
                                  "SLURM_CPUS_PER_",
                                  "SLURM_DIST",
                                  "SLURM_EXACT",
                                  "SLURM_EXCLUSIVE",
                                  "SLURM_GPU_BIND",
                                  "SLURM_GPUS=",
                                  "SLURM_GPUS_HET_",
                                  "SLURM_GPUS_PER_",
                                  "SLURM_GRES",
                                  "SLURM_HINT",
                                  "SLURM_MEM_",
                                  "SLURM_NPROCS",
                                  "SLURM_NTASKS",
                                  "SLURM_PTY_",
                                  "SLURM_THREADS_PER_CORE",
                                  "SLURM_TRES_",
                                  "SRUN_CPUS_PER_TASK",
                                  "SRUN_ERROR",
                                  "SRUN_OUTPUT",
                                  "PMI_"};
  return launch;
}

Launch with_second_try(Launch launch, Launch other) {
  if (other.command.arguments != launch.command.arguments) launch.second_try = std::move(other.command);
  return launch;
}

// One srun for each component of a heterogeneous job, and for each number of GPUs. Unless it names the GPUs,
// an agent gets only those of one task.
std::vector<Launch> through_slurm(const ClusterSpec& cluster, const Invitation& invitation,
                                  const std::vector<Host>& hosts) {
  const std::vector<Host> labelled = hosts_of_het_groups();
  const std::map<std::string, Index> gpus = gpus_by_node();
  std::map<std::pair<std::string, Index>, Words> nodes_alike;
  for (const Host& host : hosts) {
    const auto found = std::ranges::find(labelled, host.name, &Host::name);
    const std::string group = found == labelled.end() ? "" : found->labels.at(kHetGroupLabel);
    nodes_alike[{group, gpus.contains(host.name) ? gpus.at(host.name) : 0}].push_back(host.name);
  }
  std::vector<Launch> launches;
  for (const auto& entry : nodes_alike) {
    const auto srun_with = [&](Index count) {
      Words flags;
      if (const std::string& group = entry.first.first; !group.empty())
        flags.push_back("--het-group=" + group);
      if (count > 0) flags.push_back(fmt::format("--gres=gpu:{}", count));
      return through_srun(cluster, invitation, entry.second, flags);
    };
    // Slurm 22.05 may refuse a step more GPUs than the job has on its other nodes.
    Index fewest = entry.first.second;
    for (const auto& node : gpus) fewest = std::min(fewest, node.second);
    launches.push_back(with_second_try(srun_with(entry.first.second), srun_with(fewest)));
  }
  return launches;
}

// All hosts run one command, since Open MPI 5.0.7 crashes when it is given one for each host.
Launch through_mpirun(const ClusterSpec& cluster, const Invitation& invitation,
                      const std::vector<Host>& hosts) {
  // MPICH's passes on the whole environment, and gives its hosts to the ranks in turn.
  const bool hydra = mpirun_is_hydra();
  Words words = hydra ? Words{"mpirun", "-bind-to", "none", "-genvall", "-ppn", "1"}
                      : Words{"mpirun", "--bind-to", "none", "--stdin", "none", "-x", kSecretVariable};
  if (!hydra) append(words, {"--map-by", hosts.empty() ? "ppr:1:node" : "seq"});
  if (!hydra && hosts.size() > 1) words.emplace_back("--oversubscribe");
  Words addresses;
  for (const Host& host : hosts) addresses.push_back(host.address.empty() ? host.name : host.address);
  if (!hosts.empty()) {
    append(words, {hydra ? "-hosts" : "--host", fmt::format("{}", fmt::join(addresses, ",")), "-n",
                   std::to_string(hosts.size())});
  }
  append(words, join_words(program_of(cluster), cluster, invitation, ""));
  for (const Host& host : hosts) words.push_back(fmt::format("{}={}", kNameByRankFlag, host.name));
  return of_every_host(words, invitation);
}

Host without_address(Host host) {
  host.address.clear();
  return host;
}

}  // namespace

std::string shell_word(const std::string& text) {
  const auto plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("/.,:=@_+-").find(letter) != std::string_view::npos;
  };
  return !text.empty() && std::ranges::all_of(text, plain)
             ? text
             : fmt::format("'{}'", replaced(text, '\'', R"('\'')"));
}

std::vector<Launch> launches_for(const ClusterSpec& cluster, const std::vector<Host>& hosts,
                                 const Invitation& invitation) {
  if (cluster.launcher == Launcher::kLocal) return {on_this_host(cluster, invitation, hosts.front().name)};
  if (train_rank(cluster.launcher)) return {on_this_host(cluster, invitation, own_host_name())};
  if (cluster.launcher == Launcher::kSlurm) return through_slurm(cluster, invitation, hosts);
  // ssh may know a host's key only under its name, and not under its address.
  std::vector<Host> by_name;
  std::ranges::transform(hosts, std::back_inserter(by_name), without_address);
  if (cluster.launcher == Launcher::kMpi)
    return {with_second_try(through_mpirun(cluster, invitation, hosts),
                            through_mpirun(cluster, invitation, by_name))};
  std::vector<Launch> launches;
  for (std::size_t at = 0; cluster.launcher == Launcher::kSsh && at < hosts.size(); ++at) {
    launches.push_back(with_second_try(through_ssh(cluster, invitation, hosts[at]),
                                       through_ssh(cluster, invitation, by_name[at])));
  }
  return launches;
}

std::vector<std::string> join_lines(const ClusterSpec& cluster, const std::vector<Host>& hosts,
                                    const std::string& address, const Path& secret_file) {
  std::vector<std::string> lines;
  for (const Host& host : hosts.empty() ? std::vector<Host>(1) : hosts) {
    Words words{program_of(cluster), "join", address};
    if (!host.name.empty()) words.push_back("--name=" + host.name);
    if (!secret_file.empty()) words.push_back("--secret-file=" + secret_file.string());
    if (!cluster.rank_command.empty()) words.emplace_back("--");
    append(words, cluster.rank_command);
    lines.push_back(shell_line(words));
  }
  return lines;
}

bool may_have_missed_a_host(const Launch& launch, int status) {
  constexpr int kSshFailed = 255;
  // Open MPI 5's mpirun can exit with 0 when it has lost a host.
  return launch.host.empty() || (WIFEXITED(status) && WEXITSTATUS(status) == kSshFailed);
}

std::string explain_failure(const ClusterSpec& cluster, const Launch& launch, int status,
                            const std::string& said) {
  constexpr int kNotExecutable = 126;
  constexpr int kNotFound = 127;
  const std::string& starter = launch.command.arguments.front();
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  if (launch.host.empty()) {
    return fmt::format(
        "{} ended before the agents had joined: {}. If {} is missing on a host, set cluster.program. It "
        "said:\n{}",
        starter, describe_end(status), program_of(cluster), said);
  }
  if (starter == "ssh" && may_have_missed_a_host(launch, status)) {
    return fmt::format("host {} cannot be reached; `ssh {} true` must work without a question. It said:\n{}",
                       launch.host, shell_word(launch.host), said);
  }
  if (starter == "ssh" && (code == kNotFound || code == kNotExecutable)) {
    return fmt::format(
        "host {} has no program {}; install Congru there, or set cluster.program. It said:\n{}", launch.host,
        program_of(cluster), said);
  }
  return fmt::format("the agent of host {} ended: {}. It said:\n{}", launch.host, describe_end(status), said);
}

}  // namespace congru
