#include "launch/cluster/launches.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace congru {

Launches::Launches(const ClusterSpec& cluster, std::vector<Launch> launches) : cluster_(cluster) {
  for (Launch& launch : launches) {
    running_.emplace_back().launch = std::move(launch);
    start(running_.back());
  }
}

void Launches::start(Running& running) {
  running.log_size = File::append(running.launch.command.output).size();
  running.process.emplace(running.launch.command);
  running.age = {};
  running.joined = false;
}

// Returns false if the other command is not worth trying.
bool Launches::switch_commands(Running& running) {
  Launch& launch = running.launch;
  const std::optional<int> status = running.process->status();
  if (!launch.second_try) return false;
  // MPICH 4.0 does not end when its ssh does.
  const bool key_unknown = last_words(running).find("Host key verification failed") != std::string::npos;
  if (!key_unknown && !(status && may_have_missed_a_host(launch, *status))) return false;
  std::swap(launch.command, *launch.second_try);
  return true;
}

std::string Launches::last_words(const Running& running) {
  constexpr Index kMostBytes = 1500;
  const File log = File::open(running.launch.command.output);
  const Index size = log.size();
  std::string text(std::clamp<Index>(size - running.log_size, 0, kMostBytes), ' ');
  log.read(size - std::ssize(text), std::as_writable_bytes(std::span(text)));
  text.erase(text.find_last_not_of("\r\n") + 1);
  return text.empty() ? "(nothing)" : text;
}

void Launches::check(const HostRegistry& registry) {
  for (Running& running : running_) {
    const std::optional<int> status = running.process->status();
    if (!running.tried_both && switch_commands(running)) {
      running.tried_both = true;
      // The log's size stays, so that a failure shows what both have said.
      running.process.emplace(running.launch.command);
      continue;
    }
    // An agent ends well if another rank on its host has joined before it.
    if (status && !(*status == 0 && registry.knows(running.launch.host)))
      throw Error("{}", explain_failure(cluster_, running.launch, *status, last_words(running)));
  }
}

void Launches::revive(const HostRegistry& registry) {
  constexpr double kRetrySeconds = 2;
  for (Running& running : running_) {
    const std::optional<int> status = running.process->status();
    const Launch& launch = running.launch;
    if (launch.host.empty() && status && registry.empty()) {
      throw Error("{} has ended, and every agent with it; the same command resumes. It said:\n{}",
                  launch.command.arguments.front(), last_words(running));
    }
    if (launch.host.empty()) continue;
    if (registry.agent_of(launch.host)) {
      running.joined = true;
    } else if (running.joined || running.age.seconds() > (status ? kRetrySeconds : cluster_.start_seconds)) {
      if (!running.joined) switch_commands(running);
      start(running);
    }
  }
}

void Launches::wait(double seconds) {
  const Stopwatch watch;
  for (Running& running : running_) {
    if (running.process) running.process->wait(seconds - watch.seconds());
  }
}

}  // namespace congru
