#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/console.h"
#include "base/signals.h"
#include "base/wording.h"
#include "runtime/contact_files.h"

namespace congru {

struct JoinOptions {
  std::string address;      // "host:port", several with commas between, or a run folder.
  std::string name;         // Empty means this host's.
  std::string secret_file;  // "-" is standard input. Empty means the environment, or the run folder's.
  std::vector<std::string> names_by_rank;  // Instead of `name`, where mpirun starts all agents alike.
  double wait_seconds = 600;
  std::vector<std::string> rank_command;  // The one program of the user's that it may start.
  bool leave_on_signal = false;           // Otherwise SIGINT and SIGTERM save and end the whole run.
  SecretReaders secret_readers = SecretReaders::kOwner;
};

// No scheduler has taken this host within `wait_seconds`.
class SchedulerNotReached : public Error {
 public:
  SchedulerNotReached(double seconds, std::string cause)
      : Error("this host did not reach the scheduler within {} (--wait): {}", in_seconds(seconds), cause),
        cause_(std::move(cause)) {}
  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
};

// The whole life of an agent. Returns its exit status.
int run_agent(
    const JoinOptions& options, Signals& signals, Console& console,
    const std::function<void()>& on_welcome = [] {});

}  // namespace congru
