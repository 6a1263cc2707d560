#include "scheduler/scheduler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/error.h"
#include "scheduler/export.h"

namespace congru {
namespace {

// Saturated gates can keep a hopeless loss finite, so it is the perplexity that must be.
void check_finite(Index step, const Score& score, double norm = 0) {
  if (std::isfinite(std::exp(score.mean())) && std::isfinite(norm)) return;
  throw Error(
      "training diverged at step {}: the loss is {:.4g}, and its {} is not finite. Any earlier checkpoints "
      "are kept; lower train.rate or set train.clip, and start again with another --out",
      step, score.mean(), std::isfinite(norm) ? "perplexity" : "gradient");
}

}  // namespace

Scheduler::Scheduler(const RunSpec& run, Outbox& outbox, Observer& observer)
    : run_(run),
      outbox_(outbox),
      observer_(observer),
      layout_(run.blueprint),
      timetable_(run.job.train, run.blueprint),
      membership_(run.job.cluster),
      checkpoint_(run.resumed) {
  if (checkpoint_) {
    step_ = checkpoint_->step;
    evaluations_ = checkpoint_->evaluations;
  }
}

void Scheduler::receive(TaskId from, Message message) {
  if (stopped() || !membership_.heard(from, message)) return;
  std::visit(Overloaded{[&](const Failed& failed) { throw Error("{}: {}", from.name(), failed.reason); },
                        [&](const Computed& computed) {
                          if (round_) round_->record(from.rank, computed);
                        },
                        [&](const Summed& summed) {
                          if (summed.step == step_ + 1) sums_.try_emplace(from.rank, summed);
                        },
                        [&](const Saved& saved) {
                          if (phase_ == Phase::kSaving && saved.steps_done == step_) {
                            checksums_[from.rank] = saved.checksum;
                          }
                        },
                        [](const auto& /*other*/) {}},
             std::as_const(message));
  if (!std::holds_alternative<Heartbeat>(message)) advance();
}

void Scheduler::tick(double now) {
  const std::optional<TaskId> silent = membership_.pass_time(now - std::exchange(now_, now));
  if (silent && !stopped()) {
    lose(*silent, fmt::format("it was silent for {} seconds (cluster.timeout_seconds)",
                              run_.job.cluster.timeout_seconds));
  }
}

void Scheduler::interrupt() {
  if (std::exchange(interrupted_, true)) return;
  if (round_ && round_->split() != Split::kTrain) choose_next();
}

void Scheduler::lose(TaskId task, std::string_view how) {
  observer_.lost(task);
  throw Error("{} was lost: {}", task.name(), how);
}

bool Scheduler::heard_from_every_shard(std::size_t reports) const {
  return static_cast<Index>(reports) == run_.job.cluster.shards();
}

void Scheduler::advance() {
  if (phase_ == Phase::kGathering && membership_.all_present()) return start_tasks();
  if (phase_ == Phase::kLoading && membership_.all_ready()) {
    stepped_at_ = saved_at_ = now_;
    return choose_next();
  }
  if (phase_ == Phase::kSaving && heard_from_every_shard(checksums_.size())) return commit_save();
  if (!round_) return;
  round_->hand_out(outbox_);
  if (round_->split() == Split::kTrain) {
    if (round_->complete() && heard_from_every_shard(sums_.size())) decide_step();
  } else if (round_->complete()) {
    close_evaluation();
  } else {
    observer_.evaluating(round_->split(), round_->slices_done(), round_->slices());
  }
}

void Scheduler::start_tasks() {
  Start start{.job = run_.job,
              .blueprint = run_.blueprint,
              .token_folder = run_.token_folder,
              .steps_done = step_,
              .shard_of_piece = run_.plan.shard_of_piece};
  if (checkpoint_) start.checkpoint_files = run_.checkpoints.files(*checkpoint_);
  for (const auto& [task, member] : membership_.members()) {
    if (task.role == RoleKind::kServer) start.server_addresses.push_back(member.hello->address);
  }
  observer_.gathered(membership_);
  phase_ = Phase::kLoading;
  for (const PlacedTask& task : run_.plan.tasks) {
    start.gpus = task.gpus;
    start.replicas = task.id.role == RoleKind::kWorker ? run_.plan.replicas : 1;
    start.threads = task.threads.value_or(1);
    outbox_.send(task.id, start);
  }
}

void Scheduler::choose_next() {
  round_.reset();
  // Step 0 needs no checkpoint to come back to.
  const bool save = (interrupted_ && step_ > 0) || timetable_.checkpoint_due(step_, now_ - saved_at_);
  if (save && !saved_this_step()) return order_save();
  if (interrupted_) return stop();

  const bool last = step_ == timetable_.last_step();
  if (last && !std::exchange(exported_, true)) {
    export_model(layout_, run_.checkpoints.files(*checkpoint_), step_, run_.model_file);
  }
  for (const Split split : timetable_.evaluations(step_)) {
    if (!evaluations_.contains(split)) return open_round(split);
  }
  if (!last) return open_round(Split::kTrain);
  finished_ = true;
  stop();
}

void Scheduler::open_round(Split split) {
  phase_ = Phase::kComputing;
  round_.emplace(split, step_ + 1, timetable_.slices(split), run_.job.cluster.workers);
  round_->hand_out(outbox_);
  if (split != Split::kTrain) observer_.evaluating(split, 0, round_->slices());
}

// In piece order, which no cluster changes.
double Scheduler::gradient_norm(Index tokens) const {
  std::vector<std::size_t> taken(sums_.size());
  double squares = 0;
  for (const Index shard : run_.plan.shard_of_piece) squares += sums_.at(shard).squares.at(taken[shard]++);
  return std::sqrt(squares) / static_cast<double>(tokens);
}

void Scheduler::decide_step() {
  const Score score = round_->total();
  StepReport report{.step = step_ + 1,
                    .score = score,
                    .norm = gradient_norm(score.tokens),
                    .seconds = now_ - std::exchange(stepped_at_, now_)};
  check_finite(report.step, score, report.norm);
  const double clip = run_.job.train.clip;
  const double clipping = clip > 0 ? std::min(1.0, clip / (report.norm + 1e-6)) : 1;
  const Apply apply{report.step, timetable_.rate(report.step), clipping / static_cast<double>(score.tokens)};
  double shard_seconds = 0;
  for (const auto& [shard, summed] : std::exchange(sums_, {})) {
    shard_seconds = std::max(shard_seconds, summed.seconds);
    outbox_.send(holder_of_shard(run_.job.cluster, shard), apply);
  }
  report.compute_seconds = std::min(report.seconds, round_->busiest_worker_seconds() + shard_seconds);
  ++step_;
  evaluations_.clear();
  observer_.stepped(report);
  choose_next();
}

void Scheduler::close_evaluation() {
  const Score score = round_->total();
  check_finite(step_, score);
  evaluations_[round_->split()] = score;
  observer_.evaluated(step_, round_->split(), score);
  if (saved_this_step()) {
    checkpoint_->evaluations = evaluations_;
    run_.checkpoints.commit(*checkpoint_);
  }
  choose_next();
}

void Scheduler::order_save() {
  phase_ = Phase::kSaving;
  observer_.saving(step_);
  Index shard = 0;
  for (std::string& path : run_.checkpoints.begin(step_, run_.job.cluster.shards())) {
    outbox_.send(holder_of_shard(run_.job.cluster, shard++), Save{step_, std::move(path)});
  }
}

void Scheduler::commit_save() {
  Checkpoint fresh{.step = step_, .evaluations = evaluations_};
  for (auto& entry : std::exchange(checksums_, {})) fresh.checksums.push_back(std::move(entry.second));
  run_.checkpoints.commit(fresh);
  run_.checkpoints.keep_only(step_, checkpoint_ ? std::optional(checkpoint_->step) : std::nullopt);
  checkpoint_ = std::move(fresh);
  saved_at_ = now_;
  choose_next();
}

void Scheduler::stop() {
  phase_ = Phase::kStopped;
  for (const TaskId task : tasks_of(run_.job.cluster)) outbox_.send(task, Stop{});
}

}  // namespace congru
