#include "scheduler/coordinator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

constexpr double kRemarkSeconds = 15;
// A checkpoint that is due waits for the one before only while saves take less than this. So a small model
// has every checkpoint that its job asks for, and a large one does not pause for them.
constexpr double kShortSaveSeconds = 1;

}  // namespace

Coordinator::Coordinator(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer)
    : run_(run),
      outbox_(network),
      observer_(observer),
      membership_(run, registry, network, observer),
      remark_at_(kRemarkSeconds / 3) {}

template <class Action>
void Coordinator::reporting_failure(const Action& action) {
  if (stopped_) return;
  try {
    action();
  } catch (const std::runtime_error& error) {
    if (stopped_ || !client_->handle_failure(error.what())) throw;
  }
}

template <class Action>
void Coordinator::explaining_save(const Action& action) {
  const Index step = writer_ ? writer_->steps_done() : steps().steps_done();
  try {
    action();
  } catch (const std::runtime_error& error) {
    writer_.reset();
    if (!saves_checkpoint_)
      throw Error("the save of step {} failed, but any earlier save in the same folder is intact: {}", step,
                  error.what());
    throw Error("the checkpoint of step {} failed: {}\n{}", step, error.what(),
                what_is_kept(steps().steps_done(), steps_saved()));
  }
}

void Coordinator::receive(TaskId from, Message message) {
  reporting_failure([&] {
    dispatch(from, std::move(message));
    advance();
  });
}

void Coordinator::dispatch(TaskId from, Message message) {
  membership_.receive(from, message);
  if (const auto* printed = std::get_if<Printed>(&message)) observer_.printed(*printed);
  if (from.role == RoleKind::kAgent) return;
  client_->receive(from, message);
  if (!steps_) return;
  std::visit(
      Overloaded{[&](Computed& computed) {
                   if (from.role != RoleKind::kWorker) return;
                   evaluation_ ? evaluation_->record(from.rank, computed)
                               : steps_->record(from.rank, computed, now_);
                   note_movement();
                 },
                 [&](Summed& summed) {
                   if (!reslicing_ || !shards_flushing_.contains(from.rank)) steps_->record(from, summed);
                 },
                 [&](Flush& flush) {
                   if (shards_flushing_.erase(from.rank) > 0) add_sizes(flush.tables, table_sizes_);
                 },
                 [&](Saved& saved) {
                   if (writer_ && membership_.holds_shard(from))
                     explaining_save([&] { writer_->record(from.rank, saved); });
                 },
                 [&](Damaged& damaged) {
                   if (membership_.holds_shard(from)) on_damage(from, damaged.reason);
                 },
                 [&](Timeline& timeline) { observer_.reported(from, timeline); }, [](auto& /*other*/) {}},
      message);
}

void Coordinator::on_damage(TaskId holder, const std::string& reason) {
  if (check_before_load() == Check::kEverything)
    throw Error("{} cannot load the checkpoint: {}; check that its host has the same folder", holder.name(),
                reason);
  has_met_damage_ = true;
  client_->found_damage();
}

void Coordinator::tick(double now) {
  reporting_failure([&] {
    // After a long gap it was this thread that was busy.
    if (const double gap = now - std::exchange(now_, now); gap > 1) {
      moved_at_ += gap;
      remark_at_ += gap;
    }
    dispatcher_.speeds().tick(now);
    if (!halted_) membership_.tick(now);
    advance();
    check_for_stall();
  });
}

void Coordinator::check_for_stall() {
  const bool stalled = now_ - moved_at_ >= run_.job.cluster.stall_seconds;
  if ((now_ < remark_at_ && !stalled) || stopped_ || halted_) return;
  const std::string whom = awaited();
  if (whom.empty()) return note_movement();
  if (stalled) client_->stalled(whom, now_ - moved_at_);
  if (now_ < remark_at_ || halted_) return;
  observer_.noted("waiting for " + whom);
  remark_at_ = now_ + 2 * kRemarkSeconds;
}

void Coordinator::note_movement() {
  moved_at_ = now_;
  remark_at_ = now_ + kRemarkSeconds;
}

void Coordinator::interrupt(int signal) {
  if (signal_ != 0) return;
  signal_ = signal;
  reporting_failure([&] {
    if (evaluation_ && !evaluation_->complete()) {
      evaluation_.reset();
      dispatcher_.cancel();
    }
    // Without staleness, the shards have applied nothing of an open step, so they can be saved as they are.
    if (steps_ && !steps_->bound())
      membership_.train().staleness > 0 || steps_->gpu_decides() ? steps_->pause_soon()
                                                                 : steps_->drop_open_slices();
    advance();
  });
}

void Coordinator::advance() {
  if (!halted_) recover();
  if (loading_ && membership_.loaded()) {
    loading_ = false;
    stepped_at_ = saved_at_ = now_;
    note_movement();
  }
  bool whole = false;
  if (writer_) explaining_save([&] { whole = writer_->poll(); });
  if (whole) {
    if (!writer_->warning().empty()) observer_.noted(writer_->warning());
    const Checkpoint checkpoint = writer_->checkpoint();
    const SaveReport report{writer_->steps_done(),
                            "",
                            saves_checkpoint_,
                            digest_of(checkpoint.digests),
                            checkpoint.parent.has_value(),
                            checkpoint.bytes(),
                            now_ - save_began_at_};
    if (saves_checkpoint_) {
      steps_saved_ = writer_->steps_done();
      saved_at_ = now_;
    }
    writer_.reset();
    last_save_seconds_ = now_ - save_began_at_;
    note_movement();
    client_->saved(checkpoint, report);
  }
  if (ready() && !halted_) {
    steps_->decide(now_);
    while (const std::optional<StepReport> report = steps_->take_report()) finish_step(*report);
  }
  client_->advance();
  if (halted_ || stopped_) return;
  membership_.settle();
  if (ready()) hand_out();
}

void Coordinator::recover() {
  membership_.follow_hosts();
  const Membership::LostWork lost = membership_.take_lost_work();
  for (const Index worker : lost.workers) {
    dispatcher_.speeds().forget(worker);
    if (evaluation_) {
      evaluation_->discard_slices_of(worker);
    } else if (steps_) {
      steps_->discard_slices_of(worker);
    }
  }
  // An unfinished checkpoint is removed first, so that it is not taken for a damaged one.
  if (lost.shard || lost.ranks_changed) writer_.reset();
  if (lost.ranks_changed) {
    client_->ranks_changed();
  } else if (lost.shard) {
    client_->roll_back();
  }
  membership_.settle();
}

void Coordinator::finish_step(StepReport report) {
  report.seconds = now_ - std::exchange(stepped_at_, now_);
  report.compute_seconds = std::min(report.compute_seconds, report.seconds);
  dispatcher_.speeds().step_ended();
  has_stepped_ = true;
  // A measurement of traffic is of all its workers, so each must get its own slices, however slow it is.
  if (run_.traffic_only || client_->keeps_slices()) dispatcher_.speeds() = {};
  if (report.step > highest_step_) {
    highest_step_ = report.step;
    membership_.reset_recovery_counts();
  }
  if (!saving() && checkpoint_time_is_up() && !steps_->bound()) steps_->pause_soon();
  client_->stepped(report);
  observer_.stepped(report);
}

void Coordinator::hand_out() {
  if (evaluation_)
    observer_.evaluating(evaluation_->split(), evaluation_->slices_done(), evaluation_->slices());
  if (const Index step = steps_->steps_done() + 1;
      steps_->running() && std::exchange(announced_step_, step) != step)
    observer_.began(Activity::kStep, step);
  steps_->open_slices();
  const std::set<Index>& workers =
      client_->workers() != nullptr ? *client_->workers() : membership_.ready_workers();
  const bool one_sum = !evaluation_ && membership_.train().staleness == 0;
  // Ranks come to a loop one by one, and the first must not take all of its first step.
  if (one_sum && (has_stepped_ || std::ssize(workers) >= membership_.cluster().workers))
    dispatcher_.deal_runs(workers);
  dispatcher_.hand_out(workers, one_sum || evaluation_, outbox_);
}

void Coordinator::begin_steps(const Slicing& slicing, Index updates) {
  steps_.emplace(Steps::Context{membership_, dispatcher_, *client_}, slicing, updates);
  highest_step_ = std::max(highest_step_, slicing.steps_done);
  announced_step_ = 0;
  has_stepped_ = false;
}

void Coordinator::unload() {
  writer_.reset();
  evaluation_.reset();
  steps_.reset();
  dispatcher_.reset();
  loading_ = false;
  shards_flushing_.clear();
  table_sizes_.clear();
  membership_.end_generation();
}

void Coordinator::load(const Slicing& slicing, Index updates, SavedFiles files, Loading loading) {
  unload();
  loading_ = true;
  begin_steps(slicing, updates);
  observer_.began(Activity::kLoad, slicing.steps_done);
  membership_.begin_generation(slicing, std::move(files), std::move(loading));
}

void Coordinator::flush(std::optional<Slicing> next) {
  if (next) {
    next->attempt = steps().next_attempt();
    begin_steps(*next, steps().updates());
  }
  reslicing_ = next.has_value();
  table_sizes_.clear();
  for (Index shard = 0; shard < membership_.cluster().shards(); ++shard) shards_flushing_.insert(shard);
  membership_.tell_shards(Flush{next});
}

void Coordinator::train_until(Index step) {
  if (interval_ && interval_->steps)
    step = std::min(step, round_up(steps().steps_done() + 1, *interval_->steps));
  steps().run_until(step);
  note_movement();
}

void Coordinator::evaluate(Split split, Index slices) {
  observer_.began(Activity::kEvaluate, steps().steps_done());
  evaluation_.emplace(split, steps().steps_done() + 1, slices, dispatcher_);
  note_movement();
}

std::optional<Evaluation> Coordinator::take_evaluation() {
  std::optional<Evaluation> taken = std::move(evaluation_);
  evaluation_.reset();
  return taken;
}

void Coordinator::set_checkpoints(std::optional<CheckpointInterval> interval,
                                  std::optional<Index> steps_saved) {
  if (!interval_) saved_at_ = now_;
  interval_ = interval;
  steps_saved_ = steps_saved;
}

Coordinator::Then Coordinator::checkpoint(bool required) {
  const Index step = steps().steps_done();
  if (steps_saved_ == step || (writer_ && saves_checkpoint_ && writer_->steps_done() == step))
    return Then::kGoOn;
  // Step 0 needs no checkpoint to come back to.
  const bool due_by_steps = step > 0 && interval_ && interval_->steps && step % *interval_->steps == 0;
  if (writer_) {
    if (required || (due_by_steps && std::max(last_save_seconds_, now_ - save_began_at_) < kShortSaveSeconds))
      return Then::kWait;
    if (due_by_steps && !std::exchange(has_skipped_checkpoint_, true)) {
      observer_.noted(
          fmt::format("step {} gets no checkpoint, since the checkpoint of step {} is still being written. "
                      "Later checkpoints may be skipped for the same reason",
                      step, writer_->steps_done()));
    }
    return Then::kGoOn;
  }
  if (!required && !due_by_steps && !(step > 0 && checkpoint_time_is_up())) return Then::kGoOn;
  observer_.began(Activity::kSave, step);
  saves_checkpoint_ = true;
  save_began_at_ = now_;
  explaining_save([&] { writer_.emplace(client_->next_checkpoint(), step, membership_.cluster(), outbox_); });
  return Then::kGoOn;
}

void Coordinator::save(SaveOrder order) {
  saves_checkpoint_ = false;
  save_began_at_ = now_;
  writer_.emplace(std::move(order), steps().steps_done(), membership_.cluster(), outbox_);
}

void Coordinator::stop() {
  stopped_ = true;
  membership_.stop_tasks();
}

std::string Coordinator::awaited() const { return client_->awaited(awaited_here()); }

std::string Coordinator::awaited_here() const {
  const ClusterSpec& cluster = membership_.cluster();
  std::vector<std::string> names;
  if (idle() && writer_) {
    for (const Index shard : writer_->shards_awaited())
      names.push_back(holder_of_shard(cluster, shard).name());
    return fmt::format("{} to save step {}", names.empty() ? "the disk" : listed(names),
                       writer_->steps_done());
  }
  if (!steps_ || idle()) return "";
  if (loading_ || membership_.ready_workers().empty()) {
    const std::string tasks = membership_.awaited();
    return tasks.empty() ? "a worker to be started again" : tasks;
  }
  for (const Index worker : dispatcher_.busy_workers()) names.push_back(worker_id(worker).name());
  return names.empty() ? fmt::format("the servers to sum step {}", steps_->steps_done() + 1)
                       : listed(names) + " to compute";
}

}  // namespace congru
