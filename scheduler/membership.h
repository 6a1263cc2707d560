#pragma once

#include <map>
#include <set>

#include "scheduler/client.h"
#include "scheduler/replanner.h"

namespace congru {

// Keeps a process running for each task of the plan: has agents start them, tells them what to be, and
// replaces those that are lost, if the client wants that.
class Membership {
 public:
  struct LostWork {
    std::vector<Index> workers;
    bool shard = false;
    bool ranks_changed = false;  // A new plan has moved or dropped ranks that were running.
  };

  Membership(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer);

  void serve(Client& client) { client_ = &client; }
  // Every task is to start over from this state.
  void begin_generation(const Slicing& slicing, SavedFiles checkpoint_files, Loading loading);
  // From now on, nothing is heard of the tasks' work.
  void end_generation();
  void receive(TaskId from, const Message& message);
  void tick(double now);
  // Changes the plan if hosts have come or gone.
  void follow_hosts();
  // Since the last call. After the loss of a shard, the generation must end before `settle`.
  LostWork take_lost_work() { return std::exchange(lost_work_, {}); }
  // Spawns and starts whatever is due.
  void settle();
  // The run has passed the highest step that it had reached.
  void reset_recovery_counts();
  void stop_tasks();
  void tell_shards(const Message& message) const;

  // At first this takes every task of Congru's own, so that a fault in any shows before training. Later, only
  // the shards.
  bool loaded() const { return loaded_; }
  const std::set<Index>& ready_workers() const { return ready_workers_; }
  const ClusterSpec& cluster() const { return replanner_.cluster(); }
  const Plan& plan() const { return replanner_.plan(); }
  const TrainSpec& train() const { return start_.job.train; }
  bool holds_shard(TaskId task) const { return congru::holds_shard(cluster(), task); }
  // Such as "server/0 on a to load". Empty if all are ready.
  std::string awaited() const;

  // For a user's own program, whose workers are called ranks.

  bool runs_program() const { return run_.program_folder.has_value(); }
  // For the next generation. It returns why the servers cannot hold the parameters, if they cannot.
  std::optional<Problem> declare(const Declare& declare);
  Index generation() const { return start_.generation; }
  // Such as "server/0 on b".
  std::string name_of(TaskId task) const { return name_of(members_.at(task)); }
  const ModelInfo& model_info() const { return start_.model_info; }
  // These two are for later generations.
  void set_seed(Index seed) { start_.job.train.seed = seed; }
  void set_distribution(ParameterId table, const Distribution& distribution) {
    start_.model_info.parameters.at(table).distribution = distribution;
  }
  // The rank gets a Start in this generation and in later ones, once the shards have loaded.
  void admit(Index rank);
  // Nothing more is heard from the rank, and its slices do not count. It is not started again.
  void dismiss(Index rank);
  void give_up_on(Index rank, const std::string& how) {
    lose(members_.at(worker_id(rank)), LostTask::kUnreachable, how);
  }
  // All ranks run their program from its start, even those that have ended.
  void restart_ranks();
  void signal_ranks(int signal);
  bool any_rank_runs() const;

 private:
  enum class State { kDown, kSpawned, kPresent, kLoading, kReady };
  struct Member {
    PlacedTask placed;
    std::string host;
    State state = State::kDown;
    Index incarnation = 0;
    std::optional<Index> local_rank;  // Of a rank that is not down.
    std::optional<Hello> hello;
    double due = 0;  // When it is to be spawned, or to have appeared.
    Index failed_starts = 0;
    bool not_replaced = false;  // It is lost or has finished, and stays so.
    bool ended = false;         // It is not replaced, and its process has exited.
  };

  bool is_rank(TaskId task) const { return runs_program() && task.role == RoleKind::kWorker; }
  void on(const HostRegistry::Event& event);
  void on(const Exited& exited);
  void on(Member& member, const Hello& hello);
  void on(Member& member, const Ready& ready);
  void on(Member& member, const Unreachable& report);
  Member* find(Peer peer);
  std::string name_of(const Member& member) const;
  void lose(Member& member, LostTask::Cause cause, const std::string& how);
  void replace(const LostTask& lost_task);
  void take_down(Member& member);
  void follow_plan();
  RankSetup setup_of(Member& rank);
  void spawn_tasks();
  void start_tasks();
  void publish();

  const RunSpec& run_;
  HostRegistry& registry_;
  Network& network_;
  Observer& observer_;
  Client* client_ = nullptr;
  Replanner replanner_;

  std::map<TaskId, Member> members_;
  std::set<Index> ready_workers_;
  std::set<std::string> notes_passed_on_;
  LostWork lost_work_;
  Start start_;
  double now_ = 0;
  bool in_generation_ = false;
  bool hosts_changed_ = false;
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
