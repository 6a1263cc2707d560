#include "scheduler/training/training.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/wording.h"
#include "scheduler/training/export.h"

namespace congru {

Training::Training(const RunSpec& run, Coordinator& coordinator)
    : run_(run),
      coordinator_(coordinator),
      observer_(coordinator.observer()),
      schedule_(run.job.train, run.model_info) {
  coordinator.serve(*this);
  resume_from(run.resumed);
}

void Training::load(const Checkpoint& checkpoint) {
  const TrainSpec& train = run_.job.train;
  loaded_ = false;
  coordinator_.load({checkpoint.step, train.slices},
                    checkpoint.step * (train.staleness > 0 ? train.slices : 1),
                    run_.checkpoints.files(checkpoint));
}

void Training::resume_from(const std::optional<Checkpoint>& checkpoint) {
  checkpoint_ = checkpoint;
  const Checkpoint last = checkpoint.value_or(Checkpoint{});
  step_ = last.step;
  evaluations_ = last.evaluations;
  best_so_far_ = last.best_so_far;
  evaluated_.reset();
  testing_best_ = false;
  load(last);
  set_checkpoints(checkpoint ? std::optional(step_) : std::nullopt);
}

void Training::set_checkpoints(std::optional<Index> steps_saved) {
  const TrainSpec& train = run_.job.train;
  if (run_.keeps_results)
    coordinator_.set_checkpoints({{train.checkpoint_seconds, train.checkpoint_steps}}, steps_saved);
}

void Training::roll_back() {
  if (divergence_) throw Error("{}", *divergence_);
  const bool was_loaded = loaded_ || testing_best_;
  const Index steps_done = step_;
  const auto warn = [&](const std::string& warning) { observer_.noted("warning: " + warning); };
  resume_from(run_.keeps_results ? run_.checkpoints.newest_to_resume(warn, coordinator_.check_before_load())
                                 : std::nullopt);
  if (coordinator_.signal() != 0 && steps_done > step_)
    warn("a server was lost before it had saved, so " + what_is_kept(steps_done, step_));
  if (was_loaded || step_ != steps_done) observer_.rolled_back(step_);
}

// Saturated gates can keep a hopeless loss finite, so it is the perplexity that must be.
bool Training::check_finite(Index step, const Score& score, double norm) {
  if ((score.tokens == 0 || std::isfinite(std::exp(score.mean()))) && std::isfinite(norm)) return true;
  divergence_ = fmt::format(
      "training diverged at step {}: the loss is {:.4g}, and its {} is not finite. Any earlier checkpoints "
      "are kept; lower train.rate or set train.clip, and start again with another --out",
      step, score.mean(), std::isfinite(norm) ? "perplexity" : "gradient");
  return false;
}

void Training::stepped(const StepReport& report) {
  step_ = report.step;
  evaluations_.clear();
}

void Training::advance() {
  loaded_ |= coordinator_.ready();
  const bool interrupted = coordinator_.signal() != 0;
  if (interrupted && !coordinator_.ready()) return coordinator_.stop();
  if (coordinator_.idle()) {
    if (const std::optional<Evaluation> evaluation = coordinator_.take_evaluation()) record(*evaluation);
  }
  // A checkpoint from before the divergence is worth finishing.
  if (divergence_ && !coordinator_.saving()) throw Error("{}", *divergence_);
  if (divergence_ || !coordinator_.idle()) return;

  const bool last = step_ == schedule_.last_step() || out_of_patience();
  if (!run_.keeps_results) {
    finished_ = last;
    return last || interrupted ? coordinator_.stop() : coordinator_.train_until(schedule_.last_step());
  }
  const bool best = best_so_far_.kept && best_so_far_.best_step == step_;
  if (!testing_best_ &&
      coordinator_.checkpoint(last || best || (interrupted && step_ > 0)) == Coordinator::Then::kWait)
    return;
  if (!interrupted && evaluation_due(Split::kValid))
    return coordinator_.evaluate(Split::kValid, schedule_.slices(Split::kValid));
  if (!interrupted && !last) return coordinator_.train_until(schedule_.next_evaluation(step_));
  if (!coordinator_.saving()) interrupted ? coordinator_.stop() : finish();
}

bool Training::out_of_patience() const {
  return run_.job.train.patience && best_so_far_.without_gain >= *run_.job.train.patience;
}

bool Training::evaluation_due(Split split) const {
  const std::vector<Split> due = schedule_.evaluations(step_, out_of_patience());
  return std::ranges::find(due, split) != due.end() && !evaluations_.contains(split);
}

void Training::record(const Evaluation& evaluation) {
  const Score& score = evaluation.total();
  if (!check_finite(step_, score, 0)) return;
  evaluations_[evaluation.split()] = score;
  observer_.evaluated(coordinator_.steps().steps_done(), evaluation.split(), score);
  if (evaluation.split() == Split::kValid && schedule_.ends_epoch(step_)) {
    ++best_so_far_.without_gain;
    if (best_so_far_.beaten_by(score, run_.quality))
      best_so_far_ = {step_, score, 0, run_.job.train.keep == Keep::kBest};
  }
  // A later evaluation must not replace one that a checkpoint under way still needs.
  if (!evaluated_ || evaluated_->step == step_) evaluated_ = state();
  update_manifest();
}

void Training::update_manifest() {
  if (coordinator_.saving() || !evaluated_) return;
  const Checkpoint evaluated = *std::exchange(evaluated_, std::nullopt);
  if (!checkpoint_ || checkpoint_->step != evaluated.step) return;
  checkpoint_->evaluations = evaluated.evaluations;
  checkpoint_->best_so_far = evaluated.best_so_far;
  run_.checkpoints.commit(*checkpoint_);
}

SaveOrder Training::next_checkpoint() {
  SaveOrder order{run_.checkpoints, state(), state().steps_needed()};
  if (checkpoint_) order.older_kept.merge(checkpoint_->steps_needed());
  return order;
}

void Training::saved(const Checkpoint& checkpoint, const SaveReport& report) {
  observer_.saved(report);
  checkpoint_ = checkpoint;
  update_manifest();
}

void Training::finish() {
  const bool earlier = best_so_far_.kept && best_so_far_.best_step != step_ &&
                       !best_so_far_.beaten_by(evaluations_.at(Split::kValid), run_.quality);
  const Index step = earlier ? best_so_far_.best_step : step_;
  const auto chosen = [&] {
    return earlier ? run_.checkpoints.best_of(checkpoint_.value()) : checkpoint_.value();
  };
  if (evaluation_due(Split::kTest)) {
    if (coordinator_.steps().steps_done() == step)
      return coordinator_.evaluate(Split::kTest, schedule_.slices(Split::kTest));
    testing_best_ = true;
    return load(chosen());
  }
  if (const auto damage = earlier ? std::nullopt : run_.checkpoints.damage_of(step_)) {
    if (std::exchange(saved_again_, true))
      throw Error("{}; check the disk, and run the same command again", *damage);
    observer_.noted(fmt::format("warning: {}; saving it again", *damage));
    set_checkpoints(std::nullopt);
    coordinator_.checkpoint(true);
    return;
  }
  if (step_ < schedule_.last_step()) {
    observer_.noted(fmt::format("stopping early, after {} without a better validation score (train.patience)",
                                counted(best_so_far_.without_gain, "evaluation")));
  }
  // This comes last, so that a run which fails leaves any earlier model as it was.
  observer_.began(Activity::kExport, step);
  export_model(run_.model_info, run_.checkpoints, chosen(), step_, run_.model_file);
  std::map<Split, Score> scores = evaluations_;
  if (earlier) scores[Split::kValid] = best_so_far_.best;
  observer_.finished(step, scores);
  finished_ = true;
  coordinator_.stop();
}

// A stuck task would have been replaced by now, and so would its successors.
void Training::stalled(const std::string& awaited, double seconds) {
  const double patience = 5 * run_.job.cluster.stall_seconds;
  if (seconds > patience && coordinator_.ready() && !coordinator_.idle())
    throw Error("the run has waited {} for {}; the same command resumes", in_seconds(std::round(patience)),
                awaited);
}

}  // namespace congru
