#include "scheduler/scheduler.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/export.h"
#include "scheduler/step_parts.h"

namespace congru {
namespace {

constexpr double kRemarkSeconds = 15;

}  // namespace

Scheduler::Scheduler(const RunSpec& run, HostRegistry& registry, Network& network, Observer& observer)
    : run_(run),
      outbox_(network),
      observer_(observer),
      layout_(run.model_info),
      schedule_(run.job.train, run.model_info),
      membership_(run, registry, network, observer),
      decisions_(run.job.train, schedule_, membership_, network),
      checkpoint_(run.resumed),
      remark_at_(kRemarkSeconds / 3) {
  load_last_checkpoint();
  highest_step_ = step_;
}

Scheduler::~Scheduler() { abandon_save(); }

void Scheduler::abandon_save() {
  if (unfinished_save_) run_.checkpoints.abandon(*unfinished_save_);
  unfinished_save_.reset();
}

void Scheduler::receive(TaskId from, Message message) {
  if (stopped()) return;
  membership_.receive(from, message);
  std::visit(
      Overloaded{[&](Computed& computed) {
                   if (from.role != RoleKind::kWorker) return;
                   if (round_) round_->record(from.rank, computed);
                   if (stale_steps_) stale_steps_->record(from.rank, computed);
                   computed_at_ = now_;
                   note_movement();
                 },
                 [&](Summed& summed) { decisions_.record(from, std::move(summed)); },
                 [&](Saved& saved) {
                   if (phase_ == Phase::kSaving && saved.steps_done == step_ && membership_.holds_shard(from))
                     checksums_[from.rank] = saved.checksum;
                 },
                 [&](Timeline& timeline) { observer_.reported(from, timeline); }, [](auto& /*other*/) {}},
      message);
  advance();
}

void Scheduler::tick(double now) {
  if (stopped()) return;
  // After a long gap it was this thread that was busy.
  if (const double gap = now - std::exchange(now_, now); gap > 1) {
    moved_at_ += gap;
    remark_at_ += gap;
  }
  speeds_.tick(now);
  membership_.tick(now);
  advance();
  if (now < remark_at_ || stopped()) return;
  // A stuck task would have been replaced by now, and so would its successors.
  if (const double patience = 5 * run_.job.cluster.stall_seconds;
      phase_ == Phase::kComputing && now - moved_at_ > patience)
    throw Error("the run has waited {:.0f} seconds for {}; the same command resumes", patience, awaited());
  observer_.noted("waiting for " + awaited());
  remark_at_ = now + 2 * kRemarkSeconds;
}

void Scheduler::note_movement() {
  moved_at_ = now_;
  remark_at_ = now_ + kRemarkSeconds;
}

void Scheduler::interrupt(int /*signal*/) {
  if (!std::exchange(interrupted_, true) && !stopped()) advance();
}

void Scheduler::advance() {
  recover(membership_.take_losses());
  membership_.settle();
  if (phase_ == Phase::kLoading) {
    if (interrupted_) return stop();
    if (!membership_.loaded()) return;
    abandon_save();  // Only now is no server writing into it.
    stepped_at_ = saved_at_ = now_;
    return choose_next();
  }
  if (phase_ == Phase::kSaving && checksums_.size() == drafts_.size()) return commit_save();
  if (round_) return advance_round();
  if (stale_steps_) advance_stale_steps();
}

void Scheduler::recover(const Membership::Losses& losses) {
  for (const Index worker : losses.workers) {
    speeds_.forget(worker);
    if (round_) round_->take_back(worker);
    if (stale_steps_) stale_steps_->take_back(worker);
  }
  if (!losses.shard) return;
  const bool was_loaded = phase_ != Phase::kLoading;
  load_last_checkpoint();
  if (was_loaded) observer_.rolled_back(step_);
}

void Scheduler::load_last_checkpoint() {
  phase_ = Phase::kLoading;
  round_.reset();
  stale_steps_.reset();
  const Checkpoint last = checkpoint_.value_or(Checkpoint{});
  step_ = last.step;
  evaluations_ = last.evaluations;
  best_so_far_ = last.best_so_far;
  tested_step_.reset();
  decisions_.restart(step_);
  observer_.began(Activity::kLoad, step_);
  membership_.begin_generation(step_, run_.checkpoints.files(last));
}

void Scheduler::choose_next() {
  round_.reset();
  stale_steps_.reset();
  note_movement();
  const bool last = step_ == schedule_.last_step() || out_of_patience();
  if (!run_.keeps_results) {
    finished_ = last;
    return last || interrupted_ ? stop() : open(Split::kTrain);
  }
  const bool best = best_so_far_.kept && best_so_far_.best_step == step_;
  // Step 0 needs no checkpoint to come back to.
  const bool save =
      last || best || (interrupted_ && step_ > 0) || schedule_.checkpoint_due(step_, now_ - saved_at_);
  if (save && !saved_this_step()) return order_save();
  if (interrupted_) return stop();
  if (owes(Split::kValid)) return open(Split::kValid);
  last ? close_run() : open(Split::kTrain);
}

bool Scheduler::out_of_patience() const {
  return run_.job.train.patience && best_so_far_.without_gain >= *run_.job.train.patience;
}

bool Scheduler::owes(Split split) const {
  const std::vector<Split> due = schedule_.evaluations(step_, out_of_patience());
  return std::ranges::find(due, split) != due.end() && !evaluations_.contains(split);
}

void Scheduler::close_run() {
  const bool earlier = best_so_far_.kept && best_so_far_.best_step != step_ &&
                       !best_so_far_.beaten_by(evaluations_.at(Split::kValid), run_.quality);
  const Index chosen = earlier ? best_so_far_.best_step : step_;
  const auto files = [&] {
    return run_.checkpoints.files(earlier ? run_.checkpoints.best_of(*checkpoint_) : *checkpoint_);
  };
  if (!std::exchange(exported_, true)) {
    if (step_ < schedule_.last_step()) {
      observer_.noted(fmt::format("stopping early, after {} without a gain (train.patience)",
                                  counted(best_so_far_.without_gain, "evaluation")));
    }
    observer_.began(Activity::kExport, chosen);
    export_model(layout_, files(), {chosen, step_}, run_.model_file);
  }
  if (owes(Split::kTest)) {
    if (held_step() == chosen) return open(Split::kTest);
    phase_ = Phase::kLoading;
    tested_step_ = chosen;
    observer_.began(Activity::kLoad, chosen);
    return membership_.begin_generation(chosen, files());
  }
  std::map<Split, Score> scores = evaluations_;
  if (earlier) scores[Split::kValid] = best_so_far_.best;
  observer_.finished(chosen, scores);
  finished_ = true;
  stop();
}

void Scheduler::open(Split split) {
  phase_ = Phase::kComputing;
  split == Split::kTrain ? observer_.began(Activity::kStep, step_ + 1)
                         : observer_.began(Activity::kEvaluate, held_step());
  if (split == Split::kTrain && run_.job.train.staleness > 0) {
    stale_steps_.emplace(run_.job.train, step_, schedule_.next_pause(step_), speeds_);
    return stale_steps_->hand_out(membership_.ready_workers(), outbox_);
  }
  if (split == Split::kTrain) decisions_.begin_step(step_ + 1);
  round_.emplace(split, held_step() + 1, schedule_.slices(split), speeds_);
  advance_round();
}

void Scheduler::advance_round() {
  // The shards have applied nothing of an undecided step, so they can be saved as they are. A GPU that
  // decides by itself must finish the step first.
  const bool must_finish = round_->split() == Split::kTrain && decisions_.left_to_the_gpu();
  if (interrupted_ && !must_finish) return choose_next();
  round_->hand_out(membership_.ready_workers(), outbox_);
  if (round_->split() != Split::kTrain) {
    if (round_->complete()) return close_evaluation();
    return observer_.evaluating(round_->split(), round_->slices_done(), round_->slices());
  }
  if (!round_->complete()) return;
  const Score score = round_->total();
  if (const auto made = decisions_.decide(step_ + 1, 0, score)) {
    finish_step({.step = step_ + 1,
                 .score = score,
                 .norm = made->norm,
                 .compute_seconds = round_->busiest_worker_seconds() + made->shard_seconds(),
                 .parts = parts_of_step(round_->cost(), std::ssize(membership_.ready_workers()), *made,
                                        now_ - computed_at_, membership_.cluster()),
                 .bytes = round_->cost().bytes});
    choose_next();
  }
}

void Scheduler::advance_stale_steps() {
  stale_steps_->decide(decisions_, membership_.cluster());
  bool save_due = false;
  while (const std::optional<StepReport> report = stale_steps_->take_step()) {
    finish_step(*report);
    save_due |= schedule_.checkpoint_due(step_, now_ - saved_at_);
  }
  if (save_due || interrupted_) stale_steps_->meet_soon();
  if (stale_steps_->met()) return choose_next();
  stale_steps_->hand_out(membership_.ready_workers(), outbox_);
}

void Scheduler::finish_step(StepReport report) {
  report.seconds = now_ - std::exchange(stepped_at_, now_);
  report.compute_seconds = std::min(report.compute_seconds, report.seconds);
  step_ = report.step;
  speeds_.age();
  evaluations_.clear();
  if (step_ > highest_step_) {
    highest_step_ = step_;
    membership_.reset_recovery_counts();
  }
  observer_.stepped(report);
}

void Scheduler::close_evaluation() {
  const Score score = round_->total();
  check_finite(step_, score);
  evaluations_[round_->split()] = score;
  observer_.evaluated(held_step(), round_->split(), score);
  if (round_->split() == Split::kValid && schedule_.ends_epoch(step_)) {
    best_so_far_.without_gain = best_so_far_.gains(score, run_.quality) ? 0 : best_so_far_.without_gain + 1;
    if (best_so_far_.beaten_by(score, run_.quality))
      best_so_far_ = {step_, score, best_so_far_.without_gain, run_.job.train.keep == Keep::kBest};
  }
  if (saved_this_step()) {
    checkpoint_->evaluations = evaluations_;
    checkpoint_->best_so_far = best_so_far_;
    run_.checkpoints.commit(*checkpoint_);
  }
  choose_next();
}

void Scheduler::order_save() {
  phase_ = Phase::kSaving;
  observer_.began(Activity::kSave, step_);
  checksums_.clear();
  unfinished_save_ = step_;
  drafts_ = run_.checkpoints.begin(step_, membership_.cluster().shards());
  for (Index shard = 0; shard < std::ssize(drafts_); ++shard)
    outbox_.send(holder_of_shard(membership_.cluster(), shard), Save{step_, drafts_[shard]});
}

void Scheduler::commit_save() {
  Checkpoint fresh{.step = step_, .evaluations = evaluations_, .best_so_far = best_so_far_};
  for (auto& entry : checksums_) fresh.checksums.push_back(std::move(entry.second));
  run_.checkpoints.finish(fresh, drafts_);
  unfinished_save_.reset();
  std::set<Index> kept = fresh.steps_needed();
  if (checkpoint_) kept.merge(checkpoint_->steps_needed());
  run_.checkpoints.keep_only(kept);
  checkpoint_ = std::move(fresh);
  saved_at_ = now_;
  choose_next();
}

void Scheduler::stop() {
  phase_ = Phase::kStopped;
  membership_.stop_tasks();
}

std::string Scheduler::awaited() const {
  std::vector<std::string> names;
  if (phase_ == Phase::kSaving) {
    for (Index shard = 0; shard < std::ssize(drafts_); ++shard) {
      if (!checksums_.contains(shard)) names.push_back(holder_of_shard(membership_.cluster(), shard).name());
    }
    return fmt::format("{} to save step {}", listed(names), step_);
  }
  if (phase_ == Phase::kLoading || membership_.ready_workers().empty()) {
    const std::string tasks = membership_.awaited();
    return tasks.empty() ? "a worker to be started again" : tasks;
  }
  for (const Index worker : round_ ? round_->busy_workers() : stale_steps_.value().busy_workers())
    names.push_back(worker_id(worker).name());
  return names.empty() ? fmt::format("the servers to sum step {}", step_ + 1) : listed(names) + " to compute";
}

}  // namespace congru
