#pragma once

#include "scheduler/host_registry.h"
#include "scheduler/leader.h"
#include "scheduler/observer.h"
#include "scheduler/store/store_scheduler.h"

namespace congru {

// The processes of a user's program and of its servers. None is replaced: the first to fail ends the run. The
// others are told, and get a moment to say their last words.
class Crew final : public Leader {
 public:
  // All but the last must outlive it.
  Crew(const Job& job, const Plan& plan, HostRegistry& registry, Network& network, Observer& observer,
       std::string working_folder);

  void receive(TaskId from, Message message) override;
  void tick(double now) override;
  // Passes a signal on to the ranks, which then have cluster.timeout_seconds to end.
  void interrupt(int signal) override;
  bool stopped() const override { return stopped_; }

 private:
  struct Member {
    std::string host;
    Index incarnation = 0;
    std::optional<Hello> hello;
    bool ended = false;
  };

  void from_agent(TaskId agent, const Message& message);
  void from_task(TaskId task, Message message);
  void on(const Exited& exited);
  void on_hello(TaskId task, const Hello& hello);
  std::string name_of(TaskId task) const;
  bool is_done(TaskId task) const;
  // After a signal a rank may go, so that another can still save.
  void lose(TaskId task, const std::string& reason);
  void fail(const std::string& reason);
  void stop_if_over();

  const ClusterSpec& cluster_;
  HostRegistry& registry_;
  Network& network_;
  Observer& observer_;
  StoreScheduler store_;
  std::map<TaskId, Member> members_;
  Index ranks_running_;
  std::vector<Contact> servers_;
  std::optional<std::string> failure_;
  std::optional<double> deadline_;
  bool signalled_ = false;
  bool stopped_ = false;
  double now_ = 0;
  double silent_seconds_ = 0;  // Since a task last said anything.
  double remark_after_ = 0;
};

}  // namespace congru
