#pragma once

#include <list>
#include <map>

#include "base/process.h"
#include "base/temporary_folder.h"
#include "comm/net/secret.h"
#include "launch/cluster/agent.h"
#include "launch/cluster/followed_log.h"
#include "launch/cluster/reserved_port.h"
#include "runtime/descendants.h"

namespace congru {

// An agent's real host. No task outlives this.
class ThisMachine final : public Machine {
 public:
  // `scheduler` is the endpoint at which the agent reached it, and `route` this host's address on that way.
  ThisMachine(std::string name, const Secret& secret, const std::string& scheduler, std::string route,
              std::vector<std::string> rank_command);

  Offer inspect(const Welcome& welcome) override;
  void start(const Spawn& spawn) override;
  void kill(TaskId task) override;
  void signal(TaskId task, int number) override;
  std::vector<Printed> printed() override;
  std::vector<Exited> reap() override;

  double timeout_seconds() const { return welcome_.link_settings.deadlines.silence_seconds; }
  // Gives the tasks this long to end by themselves.
  void end_tasks(double seconds);

 private:
  struct Running {
    Running(Index its_incarnation, std::vector<std::string> its_marks, Command command)
        : incarnation(its_incarnation), marks(std::move(its_marks)), process(std::move(command)) {}
    ~Running() {
      for (const std::string& mark : marks) kill_marked(mark);
    }

    Index incarnation;
    std::vector<std::string> marks;  // A rank has one.
    Process process;
  };

  struct Stream {
    TaskId rank;
    bool errors;
    FollowedLog log;
  };

  Path log_of(TaskId task) const;

  std::string name_;
  std::string route_;
  std::vector<std::string> rank_command_;
  std::list<Stream> streams_;
  TemporaryFolder socket_folder_{kParentOfSockets};
  std::optional<ReservedPort> meeting_port_;
  Assignment assignment_;
  Welcome welcome_;
  bool shares_folder_ = false;  // Otherwise its tasks' logs last only as long as it does.
  std::map<TaskId, Running> tasks_;
  std::multimap<TaskId, Running> dying_;
};

}  // namespace congru
