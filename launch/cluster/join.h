#pragma once

#include <string>
#include <vector>

#include "base/console.h"
#include "base/signals.h"

namespace congru {

struct JoinOptions {
  std::string address;      // "host:port", several with commas between, or a run folder.
  std::string name;         // Empty means this host's.
  std::string secret_file;  // "-" is standard input. Empty means the environment, or the run folder's.
  double wait_seconds = 600;
  std::vector<std::string> rank_command;  // The one program of the user's that it may start.
};

// The whole life of an agent. Returns its exit status.
int run_agent(const JoinOptions& options, Signals& signals, Console& console);

}  // namespace congru
