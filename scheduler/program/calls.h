#pragma once

#include <map>
#include <memory>
#include <set>

#include "scheduler/program/folder_check.h"
#include "scheduler/program/loop.h"

namespace congru {

// The calls of a program's ranks, from their declarations until they finish.
//
// A collective call is carried out once all ranks have made it, and goes into the journal. A rank that was
// started again gets the journal's answers at once. What must end the run is an Error.
class Calls {
 public:
  // Both must outlive it.
  Calls(Coordinator& coordinator, StoreFacts& store);

  void receive(Index rank, const Call& call);
  void record(TaskId server, const CheckFolder& answer) { folder_check_.record(server, answer); }
  // Lets the loop go on. It returns true if that has just ended.
  bool advance_loop();
  // Once the ranks that were in the loop may hear of its end.
  void end_loop();
  void answer();
  void saved(const Checkpoint& checkpoint, const SaveReport& report);

  // The rank is lost, and its successor starts from the top.
  void forget(Index rank);
  void mark_finished(Index rank);
  // Returns false if the ranks must start again.
  bool roll_back();
  // Why the ranks must start again, if they must.
  const std::string& reason_to_restart() const { return reason_to_restart_; }
  void start_over();

  const std::set<Index>& finished() const { return finished_; }
  bool is_waiting(Index rank) const;
  bool store_has_changed() const { return journal_.is_behind(0); }
  // The latest.
  Loop* loop() const { return loop_.get(); }
  bool in_loop() const { return loop_ && !loop_->over(); }
  Saves& saves() { return saves_; }

 private:
  // The answer to a rank that has made that many collective calls.
  Reply reply_at(Index rank, Index number) const;
  void reply(Index rank, Reply reply);
  void reply_from_journal(Index rank, Index number);
  bool is_past_barrier(Index number) const;
  void answer_past_call(Index rank, const Call& call);
  void answer_part(Index rank, const Call& call);
  void take_value(Index rank, Call& call);
  void answer_own_call(Index rank, const Call& call);
  void finish(Index rank);
  void begin_save(Index rank, const Call& call);

  void do_collective_call();
  // Checks that all ranks agree, and merges what they say.
  Call agreed_call() const;
  // False while the servers are busy with it.
  bool prepare_folder(const Call& call);
  void carry_out(const Call& call);
  void enter_loop(const Call& call);
  // Other than by steps.
  void note_change();
  void flush();
  // With slices bound to ranks: those that wait for the others, or have ended, hold no step up.
  void skip_idle_ranks();

  Index ranks() const { return coordinator_.membership().cluster().workers; }
  bool steps_are_bound() const { return coordinator_.has_steps() && coordinator_.steps().bound(); }

  Coordinator& coordinator_;
  StoreFacts& store_;
  Index first_ranks_;
  Journal journal_;
  Saves saves_{coordinator_, store_, journal_};
  FolderCheck folder_check_{coordinator_};

  std::map<Index, Call> calls_;    // By rank, until they are answered.
  std::map<Index, Index> places_;  // By rank: its collective calls so far.
  // By rank. They are kept until the evaluation has its value, since rank 0 may be lost before that.
  std::map<Index, std::string> parts_;
  std::set<Index> awaiting_end_of_loop_;
  std::set<Index> finished_;
  std::optional<Index> saver_;
  bool edits_wait_ = false;    // At the servers, for the next flush.
  bool owes_summary_ = false;  // Of the latest loop, to the observer.
  std::string reason_to_restart_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace congru
