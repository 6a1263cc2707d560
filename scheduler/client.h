#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "comm/messages/messages.h"
#include "saves/checkpoints.h"
#include "saves/saves_lock.h"
#include "scheduler/observer.h"

namespace congru {

// A task that has ended, or can no longer be used.
struct LostTask {
  enum Cause : std::uint8_t {
    kExited,           // With status 0.
    kExitedWithError,  // With another.
    kReportedError,
    kKilled,       // Or its host was lost.
    kUnreachable,  // It is silent, stuck, or cut off from another task.
  };

  TaskId task;
  std::string name;  // Such as "worker/1 on b".
  Cause cause = kKilled;
  std::string how;
};

struct SaveOrder {
  Checkpoints folder;
  Checkpoint checkpoint;       // Without its checksums.
  std::set<Index> older_kept;  // All others in the folder are removed once it is whole.
  bool is_in_chain = true;     // It may be a delta, and the next one a delta from it.
  std::weak_ptr<const SavesLock> lock;
};

// What the coordinator runs: built-in training, or a user's own program. The client says what comes next, and
// what its steps mean.
class Client {
 public:
  virtual ~Client() = default;

  // After every message and tick.
  virtual void advance() = 0;
  // Sees each message from a task.
  virtual void receive(TaskId /*from*/, const Message& /*message*/) {}

  // The rate of one update. `asked` is from Store::set_rate, if any slice has called that; the lowest slice
  // wins.
  virtual double rate(Index step, std::optional<double> asked) = 0;
  // Adds what the slices of a user's program have said about the update. Those that were skipped are not
  // among them.
  virtual void complete(Apply& /*apply*/, std::span<const Computed* const> /*slices*/) {}
  // If it returns false, this update and all later ones are not applied.
  virtual bool may_apply(Index step, const Score& score, double norm) = 0;
  // The same, for an update that a server may have no room for. Only a program's tables grow.
  virtual bool may_apply_when_full(const std::string& /*problem*/) { return true; }
  // For slices that are handed out. Null means every worker that is ready.
  virtual const std::set<Index>* workers() const { return nullptr; }
  // Whether each worker must get its own share of the slices, however slow it is.
  virtual bool keeps_slices() const { return false; }
  virtual void stepped(const StepReport& /*report*/) {}

  // Where and how to save the steps that are done.
  virtual SaveOrder next_checkpoint() = 0;
  // It passes the report on, where `is_checkpoint` is false for one that Coordinator::save began.
  virtual void saved(const Checkpoint& checkpoint, const SaveReport& report) = 0;

  // Whether tasks are started again, and moved when hosts come and go.
  virtual bool recovers() const { return true; }
  // Returns whether the task is to be started again. If not, its process is left as it is.
  virtual bool replaces(const LostTask& /*lost_task*/) { return true; }
  // The shards have lost their state, so the client must have the coordinator load another.
  virtual void roll_back() = 0;
  // A shard has found the checkpoint that it was to load damaged. From now on, all are checked beforehand.
  virtual void found_damage() { roll_back(); }
  // A user's program has had its number of ranks changed.
  virtual void ranks_changed() {}
  // Returns true if the client ends the run itself. Otherwise the coordinator throws the error at once.
  virtual bool handle_failure(const std::string& /*reason*/) { return false; }

  // Whom the run is waiting for, and to do what, given what the coordinator itself waits for. Empty if nobody
  // is waiting.
  virtual std::string awaited(std::string by_coordinator) const { return by_coordinator; }
  // It has waited for at least cluster.stall_seconds.
  virtual void stalled(const std::string& awaited, double seconds) = 0;
};

}  // namespace congru
