#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "comm/net/secret.h"
#include "job/job.h"

// The commands that start a job's agents. The secret is in none of their arguments.

namespace congru {

// A hidden flag of `congru join`, for each word of the user's program after a "+". As plain words, mpirun
// would take some of them for its own.
constexpr const char* kRankWordFlag = "--rank-word";
// A hidden flag of `congru join`, given once for each host. The agent that is mpirun's rank N takes name N.
constexpr const char* kNameByRankFlag = "--name-by-rank";

struct Invitation {
  std::string address;
  Secret secret;
  Path log_folder;
};

struct Launch {
  Command command;
  std::string host;  // If it starts just one agent, and so can be run again when that is lost.
  std::optional<Command> second_try;  // For when `command` does not get to its hosts.
};

// None where a person or Kubernetes starts the agents.
std::vector<Launch> launches_for(const ClusterSpec& cluster, const std::vector<Host>& hosts,
                                 const Invitation& invitation);

// For a person to run. `secret_file` is empty if the secret is in the environment.
std::vector<std::string> join_lines(const ClusterSpec& cluster, const std::vector<Host>& hosts,
                                    const std::string& address, const Path& secret_file);

// Whether it may have ended because it could not get to a host.
bool may_have_missed_a_host(const Launch& launch, int status);
// Why a launch ended before its agents had joined, from its status and what it printed.
std::string explain_failure(const ClusterSpec& cluster, const Launch& launch, int status,
                            const std::string& said);

// One word for a POSIX shell, whatever it holds.
std::string shell_word(const std::string& text);

}  // namespace congru
