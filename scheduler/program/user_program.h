#pragma once

#include <map>

#include "scheduler/program/calls.h"
#include "scheduler/program/ending.h"
#include "scheduler/program/recovery.h"

namespace congru {

// A user's own program, as the coordinator's client. It compares what the ranks declare, passes their calls
// on, and decides what a loss means for the run.
class UserProgram final : public Client {
 public:
  // It must outlive this.
  explicit UserProgram(Coordinator& coordinator);

 private:
  void advance() override;
  void receive(TaskId from, const Message& message) override;
  double rate(Index step, std::optional<double> asked) override;
  void complete(Apply& apply, std::span<const Computed* const> slices) override;
  bool may_apply(Index step, const Score& score, double norm) override;
  bool may_apply_when_full(const std::string& problem) override;
  const std::set<Index>* workers() const override {
    return calls_.loop() != nullptr ? &calls_.loop()->workers() : nullptr;
  }
  bool keeps_slices() const override { return calls_.in_loop() && calls_.loop()->keeps_slices(); }
  SaveOrder next_checkpoint() override { return calls_.saves().next_checkpoint(); }
  void saved(const Checkpoint& checkpoint, const SaveReport& report) override {
    calls_.saved(checkpoint, report);
  }
  bool recovers() const override { return recovery_.is_on() && !is_ending(); }
  bool replaces(const LostTask& lost_task) override;
  void roll_back() override;
  void found_damage() override;
  void ranks_changed() override { restart("the ranks had to be placed anew"); }
  bool handle_failure(const std::string& reason) override;
  std::string awaited(std::string by_coordinator) const override;
  void stalled(const std::string& awaited, double seconds) override;

  void on(Index rank, const Call& call);
  void on(Index rank, const Computed& computed);
  void act_on(const LostTask& lost_task);
  void restart(const std::string& reason);
  // In a loop, it adds which steps are saved.
  void fail(const std::string& reason);

  void answer_declarations();
  void agree_on_declarations();

  Index ranks() const { return membership_.cluster().workers; }
  bool is_ending() const { return coordinator_.signal() != 0 || ending_.failed(); }

  Coordinator& coordinator_;
  Membership& membership_;
  Ending ending_;
  Recovery recovery_;

  // These start over with the program.
  std::map<Index, Declare> declarations_;  // By rank, until they are answered.
  std::optional<Description> agreed_;
  std::string refusal_;  // Of every declaration.
  StoreFacts store_;
  Calls calls_{coordinator_, store_};
};

}  // namespace congru
