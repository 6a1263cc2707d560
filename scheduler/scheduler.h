#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/decisions.h"
#include "scheduler/leader.h"
#include "scheduler/round.h"
#include "scheduler/stale_steps.h"

namespace congru {

// Leads a run through its steps, evaluations and checkpoints, and back to the last checkpoint when a shard is
// lost.
class Scheduler final : public Leader {
 public:
  // All four must outlive it.
  Scheduler(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer);
  Scheduler(const Scheduler&) = delete;
  ~Scheduler() override;

  void receive(TaskId from, Message message) override;
  void tick(double now) override;
  // Ends the run with a checkpoint of the steps that are decided or, with staleness, begun.
  void interrupt(int /*signal*/) override;

  bool stopped() const override { return phase_ == Phase::kStopped; }
  bool finished() const { return finished_; }
  Index steps_done() const { return step_; }
  const std::optional<Checkpoint>& last_checkpoint() const { return checkpoint_; }
  // Whom the run is waiting for, and to do what.
  std::string awaited() const;

 private:
  enum class Phase { kLoading, kComputing, kSaving, kStopped };

  void note_movement();
  void advance();
  void load_last_checkpoint();
  void recover(const Membership::Losses& losses);
  // Between two rounds: does whatever is owed at this step, and otherwise begins the next.
  void choose_next();
  // Exports and tests the weights that the job keeps.
  void close_run();
  bool out_of_patience() const;
  bool owes(Split split) const;
  void open(Split split);
  void advance_round();
  void advance_stale_steps();
  void finish_step(StepReport report);
  void close_evaluation();
  void order_save();
  void commit_save();
  void abandon_save();
  void stop();
  // The step whose weights the shards hold. It is an earlier one while the best are tested.
  Index held_step() const { return tested_step_.value_or(step_); }
  bool saved_this_step() const { return checkpoint_ && checkpoint_->step == step_; }

  const RunSpec& run_;
  Outbox& outbox_;
  Observer& observer_;
  Layout layout_;
  Schedule schedule_;
  Membership membership_;
  Decisions decisions_;
  WorkerSpeeds speeds_;

  Phase phase_ = Phase::kLoading;
  Index step_ = 0;  // The steps done.
  std::optional<Index> tested_step_;
  Index highest_step_ = 0;
  std::optional<Round> round_;
  std::optional<StaleSteps> stale_steps_;
  std::vector<std::string> drafts_;         // By shard, for the save under way.
  std::map<Index, std::string> checksums_;  // Likewise.
  std::map<Split, Score> evaluations_;      // Made at this step.
  BestSoFar best_so_far_;
  std::optional<Index> unfinished_save_;
  std::optional<Checkpoint> checkpoint_;
  bool interrupted_ = false;
  bool exported_ = false;
  bool finished_ = false;

  double now_ = 0;
  double stepped_at_ = 0;
  double computed_at_ = 0;
  double saved_at_ = 0;
  double moved_at_ = 0;
  double remark_at_ = 0;  // When to say what it is waiting for.
};

}  // namespace congru
