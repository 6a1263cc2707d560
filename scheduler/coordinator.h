#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/checkpoint_writer.h"
#include "scheduler/evaluation.h"
#include "scheduler/steps.h"

namespace congru {

// When checkpoints are due by themselves.
struct CheckpointInterval {
  double seconds = 0;
  std::optional<Index> steps;
};

// The role of the scheduler's process, for every job. It knows workers, slices, steps and checkpoints, and
// nothing of models or data: those are its client's. A run that cannot go on is an Error from `receive`,
// `tick` or `interrupt`.
class Coordinator final : public Role {
 public:
  // All four must outlive it.
  Coordinator(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer);
  Coordinator(const Coordinator&) = delete;

  // For the loop that drives it.

  void receive(TaskId from, Message message) override;
  bool has_background_work() const override { return saving(); }
  // Sets the time, in seconds since it was made. Nothing happens before the first tick.
  void tick(double now);
  void interrupt(int signal);
  // Every task has been told to stop.
  bool stopped() const { return stopped_; }
  // Whom the run is waiting for, and to do what. Empty if nobody is waiting.
  std::string awaited() const;

  // For its client.

  // Before anything else.
  void serve(Client& client) {
    client_ = &client;
    membership_.serve(client);
  }
  Membership& membership() { return membership_; }
  Outbox& outbox() { return outbox_; }
  Observer& observer() { return observer_; }
  double now() const { return now_; }
  // The one that has interrupted the run, or 0.
  int signal() const { return signal_; }
  // The run has not stood still.
  void note_movement();

  // Begins a generation, in which the shards start from these files or, with none, from the starting weights.
  void load(const Slicing& slicing, Index updates, SavedFiles files, Loading loading = {});
  Check check_before_load() const {
    return has_met_damage_ ? Check::kEverything : congru::check_before_load(membership_.cluster());
  }
  // Ends the generation, and begins none yet.
  void unload();
  // Waits for the shards to act on all that they were sent. With `next`, which gets an attempt here, they
  // drop their open sums and go on with those slices.
  void flush(std::optional<Slicing> next = {});
  // As of the last flush.
  const std::vector<TableSize>& table_sizes() const { return table_sizes_; }
  bool has_steps() const { return steps_.has_value(); }
  Steps& steps() { return steps_.value(); }
  const Steps& steps() const { return steps_.value(); }
  // The shards have loaded, and no flush is under way.
  bool ready() const { return steps_ && !loading_ && shards_flushing_.empty(); }
  // Ready, with no step or evaluation running.
  bool idle() const { return ready() && !steps_->running() && (!evaluation_ || evaluation_->complete()); }

  // It becomes idle at that step, or earlier if a checkpoint is due or a signal comes.
  void train_until(Index step);
  void evaluate(Split split, Index slices);
  // While it is idle: the evaluation that has just finished, if any.
  std::optional<Evaluation> take_evaluation();
  const Dispatcher& dispatcher() const { return dispatcher_; }

  // `steps_saved` are those of the newest whole checkpoint, if there is one. Without an interval, none is due
  // by itself.
  void set_checkpoints(std::optional<CheckpointInterval> interval, std::optional<Index> steps_saved);
  // While it is idle: begins the client's next checkpoint, if one is due or `required`. The client must wait,
  // and call this again, if an earlier save has to end first.
  enum class Then : bool { kGoOn, kWait };
  Then checkpoint(bool required);
  // A save that is no checkpoint of the run. None may be under way.
  void save(SaveOrder order);
  bool saving() const { return writer_.has_value(); }
  Index steps_saved() const { return steps_saved_.value_or(0); }

  // No more steps are decided, and no more tasks started.
  void halt() { halted_ = true; }
  void stop();

 private:
  template <class Action>
  void reporting_failure(const Action& action);
  template <class Action>
  void explaining_save(const Action& action);
  void dispatch(TaskId from, Message message);
  void advance();
  void on_damage(TaskId holder, const std::string& reason);
  void recover();
  void finish_step(StepReport report);
  void hand_out();
  void begin_steps(const Slicing& slicing, Index updates);
  void check_for_stall();
  std::string awaited_here() const;
  bool checkpoint_time_is_up() const { return interval_ && now_ - saved_at_ >= interval_->seconds; }

  const RunSpec& run_;
  Outbox& outbox_;
  Observer& observer_;
  Client* client_ = nullptr;
  Membership membership_;
  Dispatcher dispatcher_;
  std::optional<Steps> steps_;
  std::optional<Evaluation> evaluation_;
  Index highest_step_ = 0;
  Index announced_step_ = 0;
  bool has_stepped_ = false;  // Since `steps_` was made.
  bool loading_ = false;
  std::set<Index> shards_flushing_;
  std::vector<TableSize> table_sizes_;
  bool reslicing_ = false;  // Until a shard answers that flush, its reports are of the earlier slices.
  int signal_ = 0;
  bool halted_ = false;
  bool stopped_ = false;

  std::optional<CheckpointInterval> interval_;
  std::optional<Index> steps_saved_;
  std::optional<CheckpointWriter> writer_;
  bool saves_checkpoint_ = false;  // As opposed to another save.
  bool has_skipped_checkpoint_ = false;
  bool has_met_damage_ = false;

  double now_ = 0;
  double stepped_at_ = 0;
  double save_began_at_ = 0;
  double last_save_seconds_ = 0;
  double saved_at_ = 0;
  double moved_at_ = 0;
  double remark_at_;  // When to say what it is waiting for.
};

}  // namespace congru
