#pragma once

#include <map>
#include <memory>
#include <set>

#include "scheduler/program/ending.h"
#include "scheduler/program/loop.h"
#include "scheduler/program/recovery.h"

namespace congru {

// A user's own program, as the coordinator's client. It compares what the ranks declare, and answers their
// barriers, saves, loads and loops.
//
// A rank that is started again runs the program from its start. The collective calls that the others have
// made already get the same answers again, at once.
class UserProgram final : public Client {
 public:
  // It must outlive this.
  explicit UserProgram(Coordinator& coordinator);

 private:
  struct PastCall {
    std::string words;
    std::string refusal;
    Misfits misfits;
  };

  void advance() override;
  void receive(TaskId from, const Message& message) override;
  double rate(Index step, std::optional<double> asked) override;
  void complete(Apply& apply, std::span<const Computed* const> slices) override;
  bool may_apply(Index step, const Score& score, double norm) override;
  const std::set<Index>* workers() const override { return loop_ ? &loop_->workers() : nullptr; }
  SaveOrder next_checkpoint() override { return loop_->next_checkpoint(); }
  void saved(const Checkpoint& checkpoint, bool is_checkpoint) override;
  bool recovers() const override { return recovery_.is_on() && !is_ending(); }
  bool replaces(const LostTask& lost_task) override;
  void roll_back() override;
  void ranks_changed() override { restart("the ranks had to be placed anew"); }
  bool handle_failure(const std::string& reason) override;
  std::string awaited(std::string by_coordinator) const override;
  void stalled(const std::string& awaited, double seconds) override;

  void on(Index rank, const Declare& declare);
  void on(Index rank, const Call& call);
  void on(Index rank, const Computed& computed);
  void act_on(const LostTask& lost_task);
  void forget(Index rank);
  void mark_finished(Index rank);
  void restart(std::string_view reason);
  // In a loop, it adds which steps are saved.
  void fail(const std::string& reason);

  void answer_declarations();
  void agree_on_declarations();
  void answer_calls();
  void answer_past_call(Index rank, const Call& call);
  void begin_save(Index rank, const Path& folder);
  void do_collective_call();
  void load(const Path& folder, bool strict);
  void redraw(Redraw order);
  void set_updates(const std::vector<Index>& updates);
  std::vector<Index> count_updates() const;
  // With slices bound to ranks: those that wait for the others, or have ended, hold no step up.
  void skip_idle_ranks();
  Reply reply_for(Index rank) const;
  void reply(Index rank, const std::string& refusal = "");

  Index ranks() const { return membership_.cluster().workers; }
  bool is_ending() const { return coordinator_.signal() != 0 || ending_.failed(); }
  // It has resumed from a later place in the program than where the ranks are.
  bool store_is_ahead() const {
    return !in_loop() && store_.expected_steps && *store_.expected_steps < coordinator_.steps().steps_done();
  }
  bool in_loop() const { return loop_ && !loop_->over(); }
  bool steps_are_bound() const { return coordinator_.has_steps() && coordinator_.steps().bound(); }

  Coordinator& coordinator_;
  Membership& membership_;
  Ending ending_;
  Recovery recovery_;
  Index first_ranks_;

  // These start over with the program.
  std::map<Index, Declare> declarations_;  // By rank, until they are answered, as is the next.
  std::map<Index, Call> calls_;
  std::set<Index> awaiting_end_of_loop_;
  std::optional<Description> agreed_;
  std::string refusal_;  // Of every declaration.
  std::set<Index> finished_;
  Index collective_calls_ = 0;            // That are done.
  std::map<Index, PastCall> past_calls_;  // By number. Barriers that succeeded are left out.
  std::optional<Index> saver_;
  std::set<ParameterId> changed_;
  StoreState store_;
  std::unique_ptr<Loop> loop_;  // The latest.
};

}  // namespace congru
