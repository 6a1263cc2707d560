#pragma once

#include <map>
#include <optional>
#include <string>

#include "scheduler/coordinator.h"
#include "scheduler/training/schedule.h"

namespace congru {

// Built-in training, as the coordinator's client: the rate of each step, evaluations, the best weights, and
// the exported model.
class Training final : public Client {
 public:
  // Both must outlive it.
  Training(const RunSpec& run, Coordinator& coordinator);

  bool finished() const { return finished_; }
  Index steps_done() const { return step_; }
  const std::optional<Checkpoint>& last_checkpoint() const { return checkpoint_; }

 private:
  void advance() override;
  double rate(Index step, std::optional<double> /*asked*/) override { return schedule_.rate(step); }
  bool may_apply(Index step, const Score& score, double norm) override {
    return check_finite(step, score, norm);
  }
  void stepped(const StepReport& report) override;
  SaveOrder next_checkpoint() override;
  void saved(const Checkpoint& checkpoint, const SaveReport& report) override;
  void roll_back() override;
  void stalled(const std::string& awaited, double seconds) override;

  void load(const Checkpoint& checkpoint);
  void resume_from(const std::optional<Checkpoint>& checkpoint);
  void set_checkpoints(std::optional<Index> steps_saved);
  // If it returns false, the run has diverged.
  bool check_finite(Index step, const Score& score, double norm);
  void record(const Evaluation& evaluation);
  void update_manifest();
  // Tests and exports the weights that the job keeps.
  void finish();
  bool out_of_patience() const;
  bool evaluation_due(Split split) const;
  Checkpoint state() const {
    return {.step = step_, .evaluations = evaluations_, .best_so_far = best_so_far_};
  }

  const RunSpec& run_;
  Coordinator& coordinator_;
  Observer& observer_;
  Schedule schedule_;

  Index step_ = 0;  // The steps done. The shards hold an earlier one while the best weights are tested.
  std::map<Split, Score> evaluations_;  // Made at this step.
  BestSoFar best_so_far_;
  std::optional<Checkpoint> checkpoint_;  // The newest whole one.
  // The state after the latest evaluation, until the manifest of its step has it.
  std::optional<Checkpoint> evaluated_;
  std::optional<std::string> divergence_;
  bool loaded_ = false;
  bool testing_best_ = false;
  bool saved_again_ = false;  // The last checkpoint, after it was found damaged.
  bool finished_ = false;
};

}  // namespace congru
