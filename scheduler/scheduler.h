#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/role.h"
#include "scheduler/checkpoints.h"
#include "scheduler/observer.h"
#include "scheduler/placement/plan.h"
#include "scheduler/round.h"
#include "scheduler/timetable.h"

namespace congru {

// A run that is ready to start.
struct RunSpec {
  Job job;
  Blueprint blueprint;
  Plan plan;
  Path token_folder;
  Path model_file;
  Checkpoints checkpoints;
  std::optional<Checkpoint> resumed;
};

// Starts the tasks, hands out slices, decides each step, and orders evaluations and checkpoints. A run that
// cannot go on is an Error from any of its calls.
class Scheduler final : public Role {
 public:
  // All three must outlive it.
  Scheduler(const RunSpec& run, Outbox& outbox, Observer& observer);

  void receive(TaskId from, Message message) override;
  // Sets the time, in seconds from any fixed start.
  void tick(double now);
  // Ends the run at the next step's end, or at once in an evaluation, with a checkpoint.
  void interrupt();
  // `how` completes "... was lost: ".
  [[noreturn]] void lose(TaskId task, std::string_view how);

  // Every task has been told to stop.
  bool stopped() const { return phase_ == Phase::kStopped; }
  bool finished() const { return finished_; }
  Index steps_done() const { return step_; }
  const std::optional<Checkpoint>& last_checkpoint() const { return checkpoint_; }

 private:
  enum class Phase { kGathering, kLoading, kComputing, kSaving, kStopped };

  void advance();
  void start_tasks();
  // Between two rounds: does whatever is owed at this step, and otherwise begins the next.
  void choose_next();
  void open_round(Split split);
  void decide_step();
  double gradient_norm(Index tokens) const;
  void close_evaluation();
  void order_save();
  void commit_save();
  void stop();
  bool saved_this_step() const { return checkpoint_ && checkpoint_->step == step_; }
  bool heard_from_every_shard(std::size_t reports) const;

  const RunSpec& run_;
  Outbox& outbox_;
  Observer& observer_;
  Layout layout_;
  Timetable timetable_;
  Membership membership_;

  Phase phase_ = Phase::kGathering;
  Index step_ = 0;  // The steps done.
  std::optional<Round> round_;
  std::map<Index, Summed> sums_;            // By shard, for the next step.
  std::map<Index, std::string> checksums_;  // By shard, for the save under way.
  std::map<Split, Score> evaluations_;      // Made at this step.
  std::optional<Checkpoint> checkpoint_;
  bool interrupted_ = false;
  bool exported_ = false;
  bool finished_ = false;

  double now_ = 0;
  double stepped_at_ = 0;
  double saved_at_ = 0;
};

}  // namespace congru
