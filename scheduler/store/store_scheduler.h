#pragma once

#include <set>

#include "scheduler/placement/plan.h"
#include "scheduler/store/store_saves.h"

namespace congru {

// Serves the ranks of a user's program: compares their declarations, starts the servers on them, and answers
// barriers, saves and loads. It knows nothing of processes.
class StoreScheduler final : public Role {
 public:
  // The plan has the tasks, but no pieces yet.
  StoreScheduler(const Job& job, Plan plan, Outbox& outbox);

  void set_servers(std::vector<Contact> servers);
  void receive(TaskId from, Message message) override;
  // Its process has ended well. If it had an open store, that is an Error.
  void on_exit(Index rank);
  // The others go on without it, whatever it was doing.
  void let_go(Index rank);

  bool is_finished(Index rank) const { return finished_.contains(rank); }
  // Whom some rank is waiting for, and to do what. Empty if none waits.
  std::string awaited() const;

 private:
  enum class Phase { kDeclaring, kRefused, kStarting, kServing, kMeeting };

  void advance();
  void compare_declarations();
  void start_servers(const SavedStore& from);
  void serve();
  void begin_save(Index rank);
  void meet();
  void reply(Index rank, const std::string& refusal = "");
  void reply_to_all(const std::string& refusal = "");
  Index workers() const { return start_.job.cluster.workers; }

  Plan plan_;
  Outbox& outbox_;
  Start start_;
  Phase phase_ = Phase::kDeclaring;
  std::map<Index, Declare> declarations_;
  std::string refusal_;
  Description stored_;
  Index servers_awaited_ = 0;
  std::optional<StoreSteps> steps_;
  std::map<Index, Call> calls_;  // By rank, until they are answered.
  std::set<Index> finished_;
  std::optional<StoreSave> save_;
  Index saver_ = 0;
};

}  // namespace congru
