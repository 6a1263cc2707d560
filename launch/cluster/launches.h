#pragma once

#include <list>
#include <optional>

#include "launch/cluster/launchers.h"
#include "scheduler/host_registry.h"

namespace congru {

// The processes that start a job's agents. They end with this.
class Launches {
 public:
  Launches(const ClusterSpec& cluster, std::vector<Launch> launches);

  // At start-up: throws an Error that names the cause if one has ended and left its host without an agent.
  void check(const HostRegistry& registry);
  // Later: starts the agents of lost hosts again, for as long as the job runs. Throws an Error if no agent is
  // left and none can come.
  void revive(const HostRegistry& registry);
  void wait(double seconds);

 private:
  struct Running {
    Launch launch;
    std::optional<Process> process;
    Index log_size = 0;  // Before it started.
    Stopwatch age;
    bool joined = false;
    bool tried_both = false;
  };

  static void start(Running& running);
  static bool switch_commands(Running& running);
  static std::string last_words(const Running& running);

  ClusterSpec cluster_;
  std::list<Running> running_;
};

}  // namespace congru
