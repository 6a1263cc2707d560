#pragma once

#include <map>
#include <set>

#include "scheduler/replanner.h"

namespace congru {

// Keeps a process running for each task of the plan: has agents start them, tells them what to be, and
// replaces those that are lost.
class Membership {
 public:
  struct Losses {
    std::vector<Index> workers;
    bool shard = false;
  };

  Membership(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer);

  // Every task is to start over from this state.
  void begin_generation(Index steps_done, std::vector<std::string> checkpoint_files);
  void receive(TaskId from, const Message& message);
  void tick(double now);
  // Since the last call. After the loss of a shard, a new generation must begin before `settle`.
  Losses take_losses() { return std::exchange(losses_, {}); }
  // Plans, spawns and starts whatever is due.
  void settle();
  // The run has passed the highest step that it had reached.
  void reset_recovery_counts();
  void stop_tasks();

  // At first this takes every task, so that a fault in any shows before training. Later, only the shards.
  bool loaded() const { return loaded_; }
  const std::set<Index>& ready_workers() const { return ready_workers_; }
  const ClusterSpec& cluster() const { return replanner_.cluster(); }
  const Plan& plan() const { return replanner_.plan(); }
  bool holds_shard(TaskId task) const { return congru::holds_shard(cluster(), task); }
  // Such as "server/0 on a to load". Empty if all are ready.
  std::string awaited() const;

 private:
  enum class State { kDown, kSpawned, kPresent, kLoading, kReady };
  struct Member {
    PlacedTask placed;
    std::string host;
    State state = State::kDown;
    Index incarnation = 0;
    Hello hello;
    double due = 0;  // When it is to be spawned, or to have appeared.
    Index failed_starts = 0;
  };

  void on(const HostRegistry::Event& event);
  void on(TaskId from, const Unreachable& report);
  Member* find(Peer peer);
  std::string name_of(const Member& member) const;
  void pass_on_notes(const Member& member, const Ready& ready);
  void lose(Member& member, const std::string& how);
  void take_down(Member& member);
  void follow_plan();
  void spawn_tasks();
  void start_tasks();
  void publish();

  HostRegistry& registry_;
  Network& network_;
  Observer& observer_;
  Replanner replanner_;

  std::map<TaskId, Member> members_;
  std::set<Index> ready_workers_;
  std::set<std::string> notes_passed_on_;
  Losses losses_;
  Start start_;
  double now_ = 0;
  bool hosts_changed_ = true;
  bool unsettled_ = true;
  bool all_present_ = false;
  bool loaded_ = false;
  bool ever_loaded_ = false;
  bool ever_published_ = false;

  // Since the run last passed its highest step.
  std::map<TaskId, Index> restarts_;
  Index rollbacks_ = 0;
};

}  // namespace congru
