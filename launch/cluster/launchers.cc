#include "launch/cluster/launchers.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cctype>
#include <cmath>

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

Launch through_srun(const ClusterSpec& cluster, const Invitation& invitation,
                    const std::vector<Host>& hosts) {
  Words names;
  std::ranges::transform(hosts, std::back_inserter(names), &Host::name);
  // Each agent gets all that its node has in the allocation, and one's death does not end the others.
  Words words{"srun",
              fmt::format("--nodes={}", hosts.size()),
              fmt::format("--ntasks={}", hosts.size()),
              "--ntasks-per-node=1",
              fmt::format("--nodelist={}", fmt::join(names, ",")),
              "--whole",
              "--overlap",
              "--cpu-bind=none",
              "--gpu-bind=none",
              "--mpi=none",
              "--export=ALL",
              "--input=none",
              "--label",
              "--no-kill",
              "--kill-on-bad-exit=0",
              "--wait=0"};
  append(words, join_words(program_of(cluster), cluster, invitation, ""));
  return of_every_host(words, invitation);
}

Launch through_mpirun(const ClusterSpec& cluster, const Invitation& invitation,
                      const std::vector<Host>& hosts) {
  Words words{"mpirun", "--bind-to", "none", "--stdin", "none"};
  if (hosts.empty()) {
    append(words, {"--map-by", "ppr:1:node", "-x", kSecretVariable});
    append(words, join_words(program_of(cluster), cluster, invitation, ""));
  }
  for (const Host& host : hosts) {
    if (&host != hosts.data()) words.emplace_back(":");
    append(words,
           {"-n", "1", "--host", host.address.empty() ? host.name : host.address, "-x", kSecretVariable});
    append(words, join_words(program_of(cluster), cluster, invitation, host.name));
  }
  if (hosts.size() > 1) words.insert(words.begin() + 1, "--oversubscribe");
  return of_every_host(words, invitation);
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
  if (cluster.launcher == Launcher::kSlurm) return {through_srun(cluster, invitation, hosts)};
  if (cluster.launcher == Launcher::kMpi) return {through_mpirun(cluster, invitation, hosts)};
  std::vector<Launch> launches;
  for (const Host& host : hosts) {
    if (cluster.launcher == Launcher::kSsh) launches.push_back(through_ssh(cluster, invitation, host));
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

std::string explain_failure(const ClusterSpec& cluster, const Launch& launch, int status,
                            const std::string& said) {
  constexpr int kNotExecutable = 126;
  constexpr int kNotFound = 127;
  constexpr int kSshFailed = 255;
  const std::string& starter = launch.command.arguments.front();
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  if (launch.host.empty()) {
    return fmt::format(
        "{} ended before the agents had joined: {}. If {} is missing on a host, set cluster.program. It "
        "said:\n{}",
        starter, describe_end(status), program_of(cluster), said);
  }
  if (starter == "ssh" && code == kSshFailed) {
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
